// A live, paged list of whatever the API lists.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { poll } from "../core/polling.js";
import { problem } from "./forms.js";
import { empty, loading } from "./labels.js";
import { inMemory, pager } from "./pager.js";
import { steadyRows } from "./steady-rows.js";

const changed = () => dispatchEvent(new Event("changed"));
const pastTheEnd = () => empty("Nothing is left on this page", "There may be more on the earlier pages.");

// A cell of a table's row. On a phone the row is a card, and the cell shows its column's name itself.
export const cell = (name, ...children) => h("td", { "data-name": name }, children);

// With `columns` it is a table, and `render` gives rows. `trail` keeps the page; see pager.js.
// `prepare` makes each request's parameters from `query`, and may throw. The owner of a `query` that changes resets `trail`.
// With `identify`, which gives an item's lasting name, no row moves while a click may be on its way.
export function listing(signal, options) {
  const { path, key, query = {}, prepare = (same) => same, trail = inMemory(), size = 50 } = options;
  const { columns, render, identify, none, arrange = (same) => same } = options;
  const items = h(columns ? "tbody" : "div.stack");
  const rows = steadyRows(items, render, identify);
  const head = columns && h("thead", h("tr", columns.map((name) => h("th", name))));
  const body = columns ? h("div.card.scroll", h(`table.${key}`, head, items)) : items;
  const state = h("div", none && loading());
  const [error, report] = problem();
  const [turner, setNext] = pager(trail, () => ((turned = true), changed()));
  const update = h("button.update", { hidden: true, onclick: () => show() });
  const element = h(identify ? "div.listing.steady" : "div.listing", error, state, update, body, turner);
  body.hidden = true;

  let renewals = 0;
  const wanted = () => JSON.stringify([query, trail.read(), renewals]);
  // A finger gives no warning of where it will land.
  const aimedAt = () => element.matches(":hover") || matchMedia("(hover: none)").matches;
  let latest, drawnFor, turned;

  function show() {
    if (latest.asked !== wanted()) return;
    const { found, next } = latest;
    rows.draw(found);
    drawnFor = latest.asked;
    body.hidden = !found.length;
    update.hidden = true;
    fill(state, !found.length && (trail.read().length ? pastTheEnd() : none?.()));
    setNext(next);
    if (turned && element.getBoundingClientRect().top < 0) element.scrollIntoView();
    turned = false;
    returnToPlace();
  }

  // The browser cannot do this on Back, since the rows come after the page does.
  function returnToPlace() {
    const { leftList, ...rest } = history.state ?? {};
    if (leftList?.path !== path || signal.aborted) return;
    scrollTo(0, leftList.top);
    history.replaceState(rest, "");
  }

  function keepPlace({ target, ctrlKey, metaKey, shiftKey }) {
    const leaves = target.closest("a[href]") && !(ctrlKey || metaKey || shiftKey);
    if (leaves) history.replaceState({ ...history.state, leftList: { path, top: scrollY } }, "");
  }

  function holdBack() {
    // Replacing a row between a press and its release would lose the click.
    if (items.matches(":active")) return;
    const { added, behind } = rows.patch(latest.found, Boolean(latest.next));
    fill(update, added ? `Show ${added}${added === size ? "+" : ""} new` : "Update the list").hidden = !behind;
  }

  async function refresh() {
    const asked = wanted();
    const page = await get(path, size ? { ...prepare(query), page_size: size, page_token: trail.read().at(-1) } : {}, signal);
    latest = { asked, found: arrange(page[key] ?? []), next: page.next_page_token };
    if (identify && asked === drawnFor && rows.count() && aimedAt()) holdBack();
    else show();
  }

  function reportFailure(message) {
    report(message);
    if (!message) return;
    // The rows may be those of another filter.
    drawnFor = undefined;
    body.hidden = update.hidden = true;
    fill(state);
    setNext();
  }

  items.addEventListener("click", keepPlace);
  element.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && !update.hidden && show());
  // The token of the next page belongs to the rows that are shown, not to a filter that has since been chosen.
  addEventListener("changed", () => drawnFor !== wanted() && setNext(), { signal });
  poll(signal, refresh, reportFailure);
  // `renew` is for after a change that the person made, and so expects to see.
  return Object.assign(element, { renew: () => (renewals++, changed()) });
}
