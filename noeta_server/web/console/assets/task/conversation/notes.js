// One line of plain words for the entries of a log that are not messages or calls.

import { plain } from "../../content/text.js";
import { h } from "../../core/dom.js";
import { clip, date, dollars, duration, number, words } from "../../core/format.js";
import { stringify } from "../../core/json.js";
import { taskLink } from "../../widgets/labels.js";

const SHOWN_CHILDREN = 10;
const LINE_CHARS = 500;

const folded = (summary, text) => h("details", h("summary", summary), plain(text));
const detail = (text) => text && (text.length > LINE_CHARS ? [": ", folded(clip(text, 120), text)] : `: ${text}`);
const json = (value) => value !== undefined && value !== null && detail(stringify(value));
const caps = ({ tokens, usd } = {}) => [tokens !== undefined && `${number(tokens)} tokens`, usd !== undefined && dollars(usd)].filter(Boolean).join(" and ");

// A stop is only asked for here. The log says later whether it took place.
function cancel({ turn_only, force, reason }, by, { isWorkflow, inTurn }) {
  if (!turn_only) return [by, " cancelled the task", force && " by force", detail(reason)];
  if (isWorkflow) return [by, " asked to stop the run", detail(reason)];
  return [by, " asked to stop the turn", !inTurn && ", but none was running", detail(reason)];
}

function answer({ decision, always, data, arguments: changes }, by) {
  if (by === "deadline") return "Denied, because nobody answered in time";
  const verb = { allow: "Approved", deny: "Denied", edit: "Approved with changes" }[decision] ?? "Answered";
  const said = ({ selected, other } = {}) => [selected, other].flat().filter(Boolean).join(", ");
  const answers = data?.answers && Object.values(data.answers).map((each) => said(each ?? undefined)).join("; ");
  const note = typeof data?.message === "string" ? data.message : answers;
  return [`${verb} by ${by}`, always && ", for the rest of the task", json(changes), note ? [changes && ". Note", detail(note)] : json(data)];
}

const ITEMS = {
  cancel,
  answer,
  resume: (body, by) => [by, " resumed the task", { reuse: ", reusing the recorded result", rerun: ", running the new call" }[body.choice]],
  withdraw: (body, by) => [by, " withdrew a message before its turn", detail(body.reason)],
  retry: (_, by) => [by, " asked for a retry"],
  resolved: (body, by) => [by, ` checked call ${body.call_id}`, { true: ", which happened", false: ", which did not happen" }[body.happened], detail(body.note)],
  child_retried: (body) => ["Child ", taskLink(body.child_id), " is being retried"],
  external: (body, by) => [by, body.name === "config" ? " changed the settings" : ` sent the signal ${body.name}`, json(body.data)],
  child_ended: (body) => ["Child ", taskLink(body.last_id ?? body.child_id), ` ${body.status}`, detail(body.error)],
  budget_set: (body, by) => (body.spent ? `An earlier task of the run used ${body.spent.model}, which counts against this budget` : `${by} set the budget to ${caps(body.budget)}`),
  timer: (body) => `Timer ${body.name} fired`,
};

function retry({ attempt, delay = 0, error, repair, next_model, overflow }) {
  const how = repair?.summary ?? (overflow ? "with a shorter conversation" : next_model ? `with ${next_model}` : `in ${duration(+delay)}`);
  return [`Try ${attempt} failed; trying again ${how}`, detail(error)];
}

const RECORDS = {
  "core/notice": ({ text = "" }) => (text.length > LINE_CHARS ? folded(clip(text, 120), text) : text),
  "core/retry": retry,
  "core/turn_failed": (data) => [`The turn failed (${words(data.reason)})`, detail(data.detail)],
  "core/turn_stopped": () => "The turn was stopped",
  "core/turn_done": (data) => !data.answer && "The turn ended",
  "core/handed_off": (data) => `Handed off to ${data.agent}`,
  "core/timer": (data) => data.text && [`Timer ${data.name} is set for ${date(data.at)}`, detail(data.text)],
  "core/spawned": ({ children = [] }) => [
    "Started",
    children.slice(0, SHOWN_CHILDREN).map((child) => [" ", taskLink(child.id)]),
    children.length > SHOWN_CHILDREN && ` and ${children.length - SHOWN_CHILDREN} more`,
  ],
  "workflow/stream_invalidated": (data) => [`The code changed, so steps from ${data.from_seq} are derived again`, detail(data.reason)],
  "workflow/steps_voided": (data) => [`Steps from ${data.from_seq} run again`, detail(data.reason)],
};

function waiting({ on, blocked, detail: why }) {
  if (blocked) return [`Blocked (${words(blocked.cause)})`, blocked.version && ` on version ${blocked.version}`, detail(blocked.message)];
  if (on === "input") return why?.declined?.length > 0 && `The turn ended, because ${why.declined.join(", ")} was denied`;
  return on === "external" && why?.reason === "budget" && ["Stopped by a budget", detail(why.message)];
}

const howBegun = ({ retried_at, parent_id }) => (retried_at ? "Retried" : parent_id ? "Continued" : "Forked");

function ending({ continued_as, status, error }, { turnError }) {
  if (continued_as) return ["The run goes on as ", taskLink(continued_as)];
  return [`Task ${status}`, error !== turnError && detail(error)];
}

const EVENTS = {
  TaskCreated: (event) =>
    event.history_from && [`${howBegun(event)} from `, taskLink(event.history_from), ` at step ${event.history_through}`],
  Compacted: (event) => folded(`For the model, steps up to ${event.through} were replaced by a summary`, event.summary),
  Waiting: waiting,
  TaskEnded: ending,
  ExtensionRecorded: (event) => RECORDS[`${event.extension}/${event.kind}`]?.(event.data ?? {}),
};

export const itemNote = ({ body, by }, situation) => ITEMS[body.kind]?.(body, by || "Noeta", situation);
export const eventNote = (event, situation) => EVENTS[event.type]?.(event, situation);
export const isFailure = (event) => event.status === "failed" || event.kind === "turn_failed" || Boolean(event.blocked);
