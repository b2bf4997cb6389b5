// Fetches the totals over time, and keeps a figure of each measure up to date.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { number } from "../core/format.js";
import { stringify } from "../core/json.js";
import { poll } from "../core/polling.js";
import { problem } from "../widgets/forms.js";
import { empty, loading, tasksHref } from "../widgets/labels.js";
import { figure } from "./figure.js";
import { MEASURES } from "./measures.js";
import { RANGES, spanOf } from "./ranges.js";

// A month of a busy store is much to add up, and its plots change slowly.
const REFRESH_MS = 30_000;

function describe({ value, other_values }, place, by) {
  if (other_values) return { name: `${number(other_values)} other${other_values > 1 ? "s" : ""}`, colour: "other" };
  if (!value) return { name: `no ${by}`, colour: place };
  return { name: value, colour: place, href: tasksHref(by ? { label: `${by}=${value}` } : { agent: value }) };
}

// Gives every series an Activity for every bucket, since the store leaves the empty ones out.
function arrange({ since = 0, step_seconds: step, buckets, series = [], total = {} }, by) {
  const starts = Array.from({ length: buckets }, (_, place) => since + place * step);
  const filled = series.map((each, place) => {
    const points = new Map(each.points.map(({ at = 0, activity }) => [at, activity]));
    return { ...describe(each, place, by), total: each.total ?? {}, points: starts.map((at) => points.get(at) ?? {}) };
  });
  return { starts, step, series: filled, total };
}

export function activity(signal, rangeName, by) {
  const range = RANGES[rangeName];
  const figures = MEASURES.map((measure) => figure(signal, measure, range.per));
  const grid = h("div.figures", { hidden: true }, figures.map((each) => each.element));
  const state = h("div", loading());
  const uncounted = h("p.uncounted", { role: "status" });
  const [error, report] = problem();

  async function refresh() {
    // The API's reader keeps a number such as 2.0 as its text, and the plots need plain numbers.
    const found = JSON.parse(stringify(await get("activity", { ...spanOf(range), by }, signal)));
    const arranged = arrange(found, by);
    const left = found.uncounted_tasks;
    fill(uncounted, left > 0 && `These totals are not complete: the store is still counting its older tasks, with ${number(left)} to go.`);
    grid.hidden = !arranged.series.length;
    fill(state, grid.hidden && empty(`Nothing happened in the last ${rangeName}`, "Plots appear once a runner has taken a task."));
    for (const each of figures) each.show(arranged);
  }
  function reportFailure(message) {
    report(message);
    if (message) fill(state);
  }
  poll(signal, refresh, reportFailure, undefined, REFRESH_MS);
  return [error, uncounted, state, grid];
}
