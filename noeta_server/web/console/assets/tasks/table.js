// Tasks as rows, with children under their parents.

import { h } from "../core/dom.js";
import { number, tokens } from "../core/format.js";
import { taskBadges, taskHref, when } from "../widgets/labels.js";
import { listing } from "../widgets/listing.js";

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
  const link = h("a.item", { href: taskHref(task.id) }, task.title || "No message yet");
  const name = h("td.name", task.parent_id && h("span.muted", "↳ "), link, h("small.mono.muted", task.id));
  name.style.setProperty("--depth", depth);
  const cells = [taskBadges(task), task.agent, number(tokens(task.usage)), when(task.updated_at)];
  return h("tr", name, cells.map((cell) => h("td", cell)));
}

export const taskTable = (signal, query, none, size) =>
  listing(signal, { path: "tasks", key: "tasks", query, columns: COLUMNS, render: row, arrange: asTrees, none, size });
