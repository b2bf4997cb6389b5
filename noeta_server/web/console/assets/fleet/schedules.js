// Schedules, with their next firings and how their recent runs went.

import { post } from "../core/api.js";
import { may } from "../core/caller.js";
import { h } from "../core/dom.js";
import { clip, date } from "../core/format.js";
import { form } from "../widgets/forms.js";
import { badge, empty, taskHref, tasksHref, when } from "../widgets/labels.js";
import { cell, listing } from "../widgets/listing.js";
import { inAddress } from "../widgets/pager.js";

const columns = ["Schedule", "Status", "When", "Next", "Recent runs", ""];
const MARKS = { done: "✓", failed: "✕", blocked: "!", cancelled: "–", deleted: "–" };

function outcomeOf({ task_id, status, blocked }) {
  if (!task_id) return "failed";
  return blocked ? "blocked" : (status ?? "deleted");
}

// A run that is under way, cancelled or deleted says nothing of the schedule's health.
function trouble(runs) {
  const [last, before] = runs.map(outcomeOf).filter((outcome) => ["done", "failed", "blocked"].includes(outcome));
  if (last === "failed") return before === "done" ? "last run failed" : "failing";
  return last === "blocked" && "blocked";
}

function mark(run) {
  const outcome = outcomeOf(run);
  const title = `${date(run.at)}: ${outcome}${run.error ? `. ${run.error}` : ""}`;
  return h(`a.run.${outcome}`, { href: run.status && taskHref(run.task_id), title, "aria-label": title }, MARKS[outcome] ?? "…");
}

function recent(runs, error) {
  if (!runs.length) return "None yet";
  const id = runs.filter((run) => run.status).map((run) => run.task_id);
  const failed = runs.filter((run) => outcomeOf(run) === "failed").length;
  const summary = failed ? `${failed} of ${runs.length} failed` : `${runs.length} ${runs.length === 1 ? "run" : "runs"}`;
  return [
    h("span.runs", runs.map(mark)),
    h("small.muted", id.length ? h("a", { href: tasksHref({ id }) }, summary) : summary, " · ", when(runs[0].at)),
    error && h("small.problem.two-lines", { title: error }, error),
  ];
}

// Each has a place of its own. One button that changed its meaning would undo itself on a double click.
function switches(name, paused) {
  const send = (_, action) => post(`schedules/${encodeURIComponent(name)}/${action}`);
  const button = (value, label, offered) => h(offered ? "button.item" : "button", { value, disabled: !offered }, label);
  return form("form", send, h("div.actions", button("pause", "Pause", !paused), button("resume", "Resume", paused)));
}

function render({ definition, paused, next_at, last_error, recent_runs: runs = [] }) {
  const wrong = trouble(runs);
  const error = last_error || (wrong && runs.find((run) => run.error)?.error);
  return h(
    "tr",
    h("td", h("strong", definition.name), h("small.muted", `${definition.agent}: ${clip(definition.text ?? "", 80)}`)),
    h("td", paused ? badge("paused") : !wrong && badge("active"), wrong && badge(wrong)),
    h("td", h("span.mono", definition.cron), h("small.muted", definition.time_zone || "UTC")),
    cell("Next", when(next_at)),
    cell("Recent runs", recent(runs, error)),
    h("td", may("write") && switches(definition.name, paused)),
  );
}

const identify = ({ definition }) => definition.name;
const none = () => empty("No schedules", "A schedule starts a task by the clock. See noeta schedule --help.");

export const schedulesPage = (signal) => [
  h("div.heading", h("h1", "Schedules")),
  listing(signal, { path: "schedules", key: "schedules", columns, render, identify, none, trail: inAddress }),
];
