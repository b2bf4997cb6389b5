// The controls for when a task was created: a preset, or a range.

import { h } from "../core/dom.js";
import { secondsOf } from "./filter.js";

const PRESETS = { "": "Any time", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days" };

// The form that a datetime-local input takes.
function localTime(text) {
  const at = new Date(secondsOf(text) * 1000);
  return new Date(at - at.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 19) ?? "";
}

// Returns the menu, and the range that it may open.
export function periodControls(filter, change) {
  const end = (name) => {
    const oninput = ({ target }) => change({ [name]: target.value && String(new Date(target.value) / 1000) });
    return h("input", { type: "datetime-local", step: 1, max: "2999-12-31T23:59", value: localTime(filter[name]), oninput });
  };
  const [since, until] = [end("since"), end("until")];
  const options = Object.entries({ ...PRESETS, range: "Range…" }).map(([value, label]) => h("option", { value }, label));
  const menu = h("select", { "aria-label": "Created", onchange: pick }, options);
  menu.value = !filter.until && Object.hasOwn(PRESETS, filter.since ?? "") ? (filter.since ?? "") : "range";
  const range = h("div.actions.range", { hidden: menu.value !== "range" }, h("label", "From", since), h("label", "Before", until));

  function pick() {
    range.hidden = menu.value !== "range";
    if (range.hidden) return change({ since: menu.value, until: "" });
    [since.value, until.value] = [localTime(filter.since), ""];
    if (filter.since) change({ since: String(secondsOf(filter.since)) });
  }
  return [menu, range];
}
