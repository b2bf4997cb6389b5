// Badges, links, times and placeholders that several pages show.

import { fill, h } from "../core/dom.js";
import { date, relative, words } from "../core/format.js";

const TONES = {
  running: "busy", ready: "busy", done: "good", alive: "good", active: "good", failed: "bad", error: "bad",
  "outcome unknown": "alarm", "needs approval": "warn", "needs an answer": "warn", paused: "warn", "fell short": "bad",
  blocked: "warn",
};
const WAITS = { approval: "needs approval", question: "needs an answer", external: "waiting for a signal or budget" };

export const badge = (label) => h(`span.badge.${TONES[label] ?? ""}`, label);
export const waitLabel = (on) => WAITS[on] ?? `waiting for ${words(on)}`;
export const taskHref = (id) => `#/tasks/${encodeURIComponent(id)}`;
export const taskLink = (id) => h("a.mono", { href: taskHref(id), title: id }, id.replace(/^(.{13}).*?(\.\d+)?$/s, "$1$2"));
export const empty = (title, hint) => h("div.empty", h("strong", title), h("p", hint));
export const loading = () => h("div.empty.loading", { role: "status" }, "Loading…");
export const ended = (task) => ["done", "failed", "cancelled"].includes(task.status);
export const when = (at) => (at ? h("time", { title: date(at), "data-at": at }, relative(at)) : "–");

export const taskBadges = (task) => [
  badge(task.blocked ? "blocked" : task.status === "waiting" ? waitLabel(task.waiting_on) : task.status),
  task.continued_as && badge("continued"),
  task.unknown_outcomes > 0 && badge("outcome unknown"),
];

export function refreshTimes() {
  for (const time of document.querySelectorAll("time[data-at]")) fill(time, relative(time.dataset.at));
}
