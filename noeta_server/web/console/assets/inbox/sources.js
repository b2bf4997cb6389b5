// Finds what needs a person. A source gives `entries`, each with a `key` and a way to `build` its card, and says if
// there are `more`.

import { get, taskPath } from "../core/api.js";
import { requestEntry } from "./asking.js";
import { budgetEntry } from "./budgets.js";
import { FAILED_TASKS, list } from "./listing.js";
import { blockedEntry, failedEntry, failedTurnEntry, hasFailedTurn } from "./stopped.js";
import { unknownEntry } from "./unknowns.js";

const COUNTED = 20;

const explain = async (id, signal) => (await get(taskPath(id, "/explain"), {}, signal)).findings ?? [];

// Explaining a task reads its whole log, so that is done again only when its count of unknown outcomes changes.
function unknownCalls() {
  let known = new Map();
  return async (tasks, signal) => {
    const callsOf = async ({ id, unknown_outcomes }) => {
      const key = `${id} ${unknown_outcomes}`;
      return [key, known.get(key) ?? (await explain(id, signal)).flatMap(({ call }) => call ?? [])];
    };
    known = new Map(await Promise.all(tasks.map(callsOf)));
    return [...known.values()].flat().map(unknownEntry);
  };
}

const each = (toEntry) => () => (found) => found.map((one) => toEntry(one));

export const KINDS = [
  { name: "requests", path: "pending", reader: each(requestEntry) },
  { name: "unknown", query: { unknown_outcomes: true }, reader: unknownCalls },
  { name: "blocked", query: { blocked: true }, reader: each(blockedEntry) },
  { name: "budgets", query: { over_budget: true }, reader: each(budgetEntry) },
  { name: "failures", query: { failed_turn: true, roots_only: true }, reader: each(failedTurnEntry) },
  { name: "failures", query: FAILED_TASKS, reader: each(failedEntry) },
];

export function sourceOf(kind) {
  const read = kind.reader();
  return async (most, signal) => {
    const { found, more } = await list(kind, most, signal);
    return { entries: await read(found, signal), more };
  };
}

// The remedies for one task, and for the descendants that hold it up.
const remediesFor = (id) => async (_, signal) => {
  const [own, findings] = await Promise.all([get(taskPath(id), {}, signal), explain(id, signal)]);
  const stuck = findings.filter(({ kind, task_id }) => ["blocked", "budget"].includes(kind) && task_id !== id);
  const tasks = [own, ...(await Promise.all(stuck.map(({ task_id }) => get(taskPath(task_id), {}, signal))))];
  const entries = [
    ...findings.flatMap(({ call }) => (call ? unknownEntry(call) : [])),
    ...tasks.filter((task) => task.blocked).map(blockedEntry),
    ...tasks.filter((task) => task.spent_budget_id).map(budgetEntry),
  ];
  if (hasFailedTurn(own)) entries.push(failedTurnEntry(own));
  if (own.status === "failed" && !own.continued_as) {
    const { tasks: open } = await get("tasks", { id_prefix: id, undismissed: true }, signal);
    entries.push(failedEntry(own, !open.some((task) => task.id === id)));
  }
  return { entries, more: false };
};

export const sourcesForTask = (task_id) => [sourceOf({ ...KINDS[0], query: { task_id } }), remediesFor(task_id)];

// How much waits, as the text for the bar: "", "3" or "20+".
export async function countWaiting(signal) {
  const lists = await Promise.all(KINDS.map((kind) => list(kind, COUNTED, signal)));
  const sizes = lists.map(({ found }, place) => (KINDS[place].name === "budgets" ? new Set(found.map((task) => task.spent_budget_id)).size : found.length));
  const count = sizes.reduce((sum, size) => sum + size);
  return count ? `${count}${lists.some(({ more }) => more) ? "+" : ""}` : "";
}
