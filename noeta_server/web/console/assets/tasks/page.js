// The list of tasks. Its filter and page live in the address, so that a view can be kept or shared.

import { remember, view } from "../core/address.js";
import { may } from "../core/caller.js";
import { h } from "../core/dom.js";
import { empty } from "../widgets/labels.js";
import { inAddress } from "../widgets/pager.js";
import { bulkButtons } from "./bulk.js";
import { filterBar } from "./filter-bar.js";
import { PARAMETERS, readFilter, toQuery, withLabel } from "./filter.js";
import { taskTable } from "./table.js";

export function tasksPage(signal, parameters) {
  const filter = readFilter(parameters);

  function change(changes) {
    // Typing takes a moment to apply, and by then the address may be another page's.
    if (signal.aborted || view().id || view().page !== "tasks") return;
    remember({ ...changes, page_token: "" });
    for (const name of PARAMETERS) delete filter[name];
    Object.assign(filter, readFilter(view().parameters));
    bar.refresh();
    bulk.refresh();
    dispatchEvent(new Event("changed"));
  }

  function prepare() {
    if (!inAddress.read().every((token) => /^\d{1,18}$/.test(token))) throw new Error("The address has a damaged page_token. Go to an earlier page.");
    return toQuery(filter);
  }

  const none = () =>
    Object.keys(filter).length
      ? empty("No task matches", filter.text ? "Words match whole, and only in a task's first message." : "Clear a filter to see more.")
      : empty("No tasks yet", may("write") ? "Press n to start one, or use noeta run." : "They appear here as they are created.");
  const bar = filterBar(signal, filter, change);
  const table = taskTable(signal, filter, none, undefined, { prepare, trail: inAddress });
  const bulk = bulkButtons(signal, filter, bar.settle, table.renew);

  // Here a label narrows the present filter, where its link alone would replace it.
  table.addEventListener("click", (event) => {
    const tag = event.target.closest("a.tag");
    if (!tag || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const pair = new URLSearchParams(tag.hash.split("?")[1]).get("label");
    if (event.detail > 1 || filter.label?.includes(pair)) return;
    history.pushState(null, "", location.hash);
    change({ label: withLabel(filter.label, pair) });
  });
  return [h("div.heading", h("h1.grow", "Tasks"), bulk.element), bar.element, table];
}
