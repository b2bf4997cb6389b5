// The list of tasks. Its filters live in the address, so that a view can be kept or shared.

import { h } from "../core/dom.js";
import { empty } from "../widgets/labels.js";
import { taskTable } from "./table.js";

const STATUSES = ["running", "ready", "waiting", "done", "failed", "cancelled"];

export function tasksPage(signal, search) {
  const query = Object.fromEntries(search);
  const text = (name, label) =>
    h("input", { name, type: "search", placeholder: label, "aria-label": label, value: query[name] });
  const check = (name, label) =>
    h("label", h("input", { name, type: "checkbox", value: "true", checked: Boolean(query[name]) }), label);
  const options = STATUSES.map((status) => h("option", { selected: status === query.status }, status));
  const filters = h(
    "form.actions.filters",
    { role: "search", oninput: apply, onsubmit: (event) => event.preventDefault() },
    text("id_prefix", "Id starts with"),
    text("agent", "Agent"),
    h("select", { name: "status", "aria-label": "Status" }, h("option", { value: "" }, "Any status"), options),
    check("roots_only", "Hide children"),
    check("unknown_outcomes", "Outcome unknown"),
    check("blocked", "Blocked"),
  );

  function apply() {
    const chosen = [...new FormData(filters)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
    for (const name of Object.keys(query)) delete query[name];
    Object.assign(query, Object.fromEntries(chosen));
    history.replaceState(null, "", `#/tasks?${new URLSearchParams(chosen)}`);
    dispatchEvent(new Event("changed"));
  }

  const none = () =>
    Object.keys(query).length
      ? empty("No task matches", "Clear a filter to see more.")
      : empty("No tasks yet", "Press n to start one, or use noeta run.");
  return [h("div.heading", h("h1", "Tasks"), filters), taskTable(signal, query, none)];
}
