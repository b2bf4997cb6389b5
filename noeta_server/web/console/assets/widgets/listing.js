// A live, paged list of whatever the API lists.

import { get } from "../core/api.js";
import { fill, h, sync } from "../core/dom.js";
import { stringify } from "../core/json.js";
import { poll } from "../core/polling.js";
import { problem } from "./forms.js";
import { loading } from "./labels.js";

// With `columns` it is a table, and `render` gives rows. `query` is read again for every request.
export function listing(signal, { path, key, query = {}, columns, render, none, arrange, size = 50 }) {
  const items = h(columns ? "tbody" : "div.stack");
  const head = columns && h("thead", h("tr", columns.map((name) => h("th", name))));
  const body = columns ? h("div.card.scroll", h(`table.${key}`, head, items)) : items;
  const state = h("div", none && loading());
  const [error, report] = problem();
  const pages = [""];
  let next = "";
  const turn = (label, move) =>
    h("button", { onclick: () => (move(), dispatchEvent(new Event("changed"))) }, label);
  const back = turn("Previous page", () => pages.length > 1 && pages.pop());
  const forward = turn("Next page", () => next !== pages.at(-1) && pages.push(next));
  const pager = h("div.actions.pager", { hidden: true }, back, forward);
  body.hidden = true;

  let filter = stringify(query);
  async function refresh() {
    if (filter !== stringify(query)) pages.length = 1;
    filter = stringify(query);
    const page = await get(path, size ? { ...query, page_size: size, page_token: pages.at(-1) } : {}, signal);
    const found = page[key] ?? [];
    sync(items, arrange ? arrange(found) : found, stringify, render);
    next = page.next_page_token;
    body.hidden = !found.length;
    fill(state, !found.length && none?.());
    back.disabled = pages.length === 1;
    forward.disabled = !next;
    pager.hidden = back.disabled && forward.disabled;
  }
  poll(signal, refresh, (message) => {
    report(message);
    if (message) fill(state);
  });
  return h("div.listing", error, state, body, pager);
}
