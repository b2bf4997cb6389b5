// Tasks as rows, with children under their parents.

import { h } from "../core/dom.js";
import { number, tokens } from "../core/format.js";
import { labelTags, taskBadges, taskHref, taskLink, turnFailed, when } from "../widgets/labels.js";
import { cell, listing } from "../widgets/listing.js";

const COLUMNS = ["Task", "Status", "Agent", "Tokens", "Updated"];

// Puts each task under its parent, when that is on the same page.
function asTrees(tasks) {
  const ids = new Set(tasks.map((task) => task.id));
  const children = Map.groupBy(tasks, (task) => (ids.has(task.parent_id) ? task.parent_id : ""));
  const below = (id, depth) =>
    (children.get(id) ?? []).flatMap((task) => [{ task, depth }, ...below(task.id, depth + 1)]);
  return below("", 0);
}

function row({ task, depth }) {
  const link = h("a.item", { href: taskHref(task.id), title: task.title }, task.title || "No message yet");
  const failure = (task.status === "failed" || turnFailed(task)) && task.error;
  // With its parent off the page, an arrow would pass a task off as a child of the row above.
  const parent = task.parent_id && depth === 0 && h("span.parent.muted", "child of ", taskLink(task.parent_id));
  const name = h(
    "td.name",
    h("div.title", depth > 0 && h("span.muted", "↳ "), link),
    h("div.tags", h("small.mono.muted", task.id), parent, labelTags(task.labels)),
    failure && h("small.problem.two-lines", { title: failure }, failure),
  );
  name.style.setProperty("--depth", depth);
  return h(
    "tr",
    name,
    h("td", taskBadges(task)),
    h("td.agent", h("span.one-line", { title: task.agent }, task.agent), h("small.mono.muted.one-line", { title: task.version }, task.version)),
    cell("Tokens", number(tokens(task.usage))),
    h("td", when(task.updated_at)),
  );
}

// `more` has further options of the listing.
export function taskTable(signal, query, none, size, more) {
  const identify = ({ task }) => task.id;
  return listing(signal, { path: "tasks", key: "tasks", query, columns: COLUMNS, render: row, identify, arrange: asTrees, none, size, ...more });
}
