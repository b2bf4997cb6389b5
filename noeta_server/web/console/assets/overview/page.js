// The overview: plots over time, then versions and limits.

import { remember } from "../core/address.js";
import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { activity } from "./activity.js";
import { limits } from "./limits.js";
import { RANGES } from "./ranges.js";
import { versions } from "./versions.js";

const DEFAULT_RANGE = "day";

// Suggests the label keys of the newest tasks. Any other key can be typed, so a failure here needs no message.
function labelKeys(signal) {
  const list = h("datalist", { id: "label-keys" });
  get("tasks", { page_size: 100 }, signal).then(({ tasks = [] }) => {
    const keys = new Set(tasks.flatMap((task) => Object.keys(task.labels ?? {})));
    fill(list, [...keys].sort().map((value) => h("option", { value })));
  }, () => {});
  return list;
}

export function overviewPage(signal, parameters) {
  const asked = parameters.get("range");
  const choices = Object.keys(RANGES).map((name) => h("option", { value: name }, `Last ${name}`));
  const range = h("select", { "aria-label": "Range", onchange: show }, choices);
  range.value = Object.hasOwn(RANGES, asked) ? asked : DEFAULT_RANGE;
  const by = h("input", { type: "search", list: "label-keys", placeholder: "none: by agent", onchange: show });
  by.value = parameters.get("by") ?? "";
  const plots = h("div");
  let shown;

  function show() {
    const key = by.value.trim();
    remember({ range: range.value !== DEFAULT_RANGE && range.value, by: key });
    shown?.abort();
    shown = new AbortController();
    fill(plots, activity(AbortSignal.any([signal, shown.signal]), range.value, key));
  }
  show();

  return h(
    "div.overview",
    h("div.heading", h("h1", "Overview"), h("div.actions.choices", range, h("label", "Split by label", by), labelKeys(signal))),
    plots,
    h("section", h("h2", "Versions"), versions(signal)),
    h("section", h("h2", "Limits"), limits(signal)),
  );
}
