// One line of plain words for the entries of a log that are not messages or calls.

import { duration, words } from "../core/format.js";
import { stringify } from "../core/json.js";
import { taskLink } from "../widgets/labels.js";

const detail = (text) => text && `: ${text}`;
const json = (value) => value !== undefined && value !== null && `: ${stringify(value)}`;
const SHOWN_CHILDREN = 10;

const ITEMS = {
  cancel: (body, by) => [by, body.turn_only ? " stopped the turn" : " cancelled the task", body.force && " by force", detail(body.reason)],
  answer: (body, by) => [{ allow: "Approved", deny: "Denied", edit: "Approved with changes" }[body.decision] ?? "Answered", ` by ${by}`, json(body.arguments ? { arguments: body.arguments, ...body.data } : body.data)],
  resume: (body, by) => [by, " resumed the task", { reuse: ", reusing the recorded result", rerun: ", running the new call" }[body.choice]],
  retry: (_, by) => [by, " asked for a retry"],
  resolved: (body, by) => [by, ` checked call ${body.call_id}`, { true: ", which happened", false: ", which did not happen" }[body.happened], detail(body.note)],
  child_retried: (body) => ["Child ", taskLink(body.child_id), " is being retried"],
  external: (body) => [`Signal ${body.name}`, json(body.data)],
  child_ended: (body) => ["Child ", taskLink(body.last_id ?? body.child_id), ` ${body.status}`, detail(body.error)],
  budget_set: (body) => (body.spent ? ["An earlier task of the run spent", json(body.spent)] : ["Budget changed", json(body.budget)]),
  timer: (body) => `Timer ${body.name} fired`,
};

const RECORDS = {
  "core/notice": (data) => data.text,
  "core/retry": (data) =>
    `Try ${data.attempt} failed; trying again ${data.repair?.summary ?? `in ${duration(+data.delay)}`}: ${data.error}`,
  "core/turn_failed": (data) => [`The turn failed (${words(data.reason)})`, detail(data.detail)],
  "core/turn_stopped": () => "The turn was stopped",
  "core/turn_done": (data) => !data.answer && "The turn ended",
  "core/handed_off": (data) => `Handed off to ${data.agent}`,
  "core/spawned": ({ children }) => [
    "Started",
    children.slice(0, SHOWN_CHILDREN).map((child) => [" ", taskLink(child.id)]),
    children.length > SHOWN_CHILDREN && ` and ${children.length - SHOWN_CHILDREN} more`,
  ],
  "workflow/wave_planned": (data) => !data.offset && `Wave ${data.name} planned, with ${data.size ?? 0} tasks`,
  "workflow/wave_settled": ({ name, coverage = {}, shortfall }) => [
    `Wave ${name} settled: ${coverage.done ?? 0} of ${coverage.planned ?? 0} done`,
    detail(shortfall),
  ],
  "workflow/step_started": (data) => `Step ${data.name} ${data.reused ? "reused" : "started"}`,
  "workflow/step_finished": (data) =>
    data.error ? [data.unknown ? "The step's outcome is unknown" : "The step failed", detail(data.error)] : ["Step finished", json(data.result)],
  "workflow/sleep_started": (data) => `Sleeping for ${duration(+(data.seconds ?? 0))}`,
  "workflow/signal_awaited": (data) => `Waiting for the signal ${data.name}`,
  "workflow/approval_asked": (data) => ["Asked for approval", detail(data.prompt)],
  "workflow/stream_invalidated": (data) => [`The code changed, so steps from ${data.from_seq} are derived again`, detail(data.reason)],
  "workflow/steps_voided": (data) => [`Steps from ${data.from_seq} run again`, detail(data.reason)],
};

const EVENTS = {
  TaskCreated: (event) =>
    event.history_from && [event.retried_at ? "Retried from " : "Forked from ", taskLink(event.history_from), ` at step ${event.history_through}`],
  Compacted: (event) => `Steps up to ${event.through} were replaced by a summary: ${event.summary}`,
  Waiting: (event) => event.blocked && ["Blocked", detail(event.blocked.message)],
  TaskEnded: (event) => (event.continued_as ? ["The run goes on as ", taskLink(event.continued_as)] : [`Task ${event.status}`, detail(event.error)]),
  ExtensionRecorded: (event) => RECORDS[`${event.extension}/${event.kind}`]?.(event.data ?? {}),
};

export const itemNote = ({ body, by }) => ITEMS[body.kind]?.(body, by || "Noeta");
export const eventNote = (event) => EVENTS[event.type]?.(event);
