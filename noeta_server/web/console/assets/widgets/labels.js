// Badges, links, times and placeholders that several pages show.

import { fill, h } from "../core/dom.js";
import { date, relative, words } from "../core/format.js";

const TONES = {
  running: "busy", ready: "busy", done: "good", alive: "good", active: "good", failed: "bad", error: "bad",
  "outcome unknown": "alarm", "needs approval": "warn", "needs an answer": "warn", paused: "warn", "fell short": "bad",
  blocked: "warn", "turn failed": "bad", failing: "bad", "last run failed": "warn", draining: "warn",
  "budget spent": "warn",
};
const WAITS = { approval: "needs approval", question: "needs an answer", external: "waiting for a signal" };

export const badge = (label) => h(`span.badge.${TONES[label] ?? ""}`, label);
export const waitLabel = (on) => WAITS[on] ?? `waiting for ${words(on)}`;
export const taskHref = (id) => `#/tasks/${encodeURIComponent(id)}`;
export const taskLink = (id) => h("a.mono", { href: taskHref(id), title: id }, id.replace(/^(.{13}).*?(\.\d+)?$/s, "$1$2"));
export const empty = (title, hint) => h("div.empty", h("strong", title), h("p", hint));
export const loading = () => h("div.empty.loading", { role: "status" }, "Loading…");
export const ended = (task) => ["done", "failed", "cancelled"].includes(task.status);
export const turnFailed = (task) => task.status === "waiting" && task.waiting_on === "input" && Boolean(task.error);
export const when = (at) => (at ? h("time", { title: date(at), "data-at": at }, relative(at)) : "–");

function standing({ blocked, spent_budget_id, status, waiting_on }) {
  if (blocked) return "blocked";
  if (spent_budget_id) return "budget spent";
  return status === "waiting" ? waitLabel(waiting_on) : status;
}

export const taskBadges = (task) => [
  badge(standing(task)),
  turnFailed(task) && badge("turn failed"),
  task.continued_as && badge("continued"),
  task.unknown_outcomes > 0 && badge("outcome unknown"),
];

// The address of the tasks that pass a filter. A list repeats its name.
export const tasksHref = (filter) =>
  `#/tasks?${new URLSearchParams(Object.entries(filter).flatMap(([name, values]) => [values].flat().filter(Boolean).map((value) => [name, value])))}`;

// A task's labels, each a link to the tasks that have it.
export const labelTags = (labels = {}) =>
  Object.entries(labels)
    .map(([key, value]) => `${key}=${value}`)
    .sort()
    .map((label) => h("a.tag", { href: tasksHref({ label }), title: label }, label));

export function refreshTimes() {
  for (const time of document.querySelectorAll("time[data-at]")) fill(time, relative(time.dataset.at));
}
