// The cards of tasks that have stopped: blocked, failed, or after a failed turn.

import { post, taskPath } from "../core/api.js";
import { may } from "../core/caller.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { badge, ended, when } from "../widgets/labels.js";
import { Card, endTask, noteField, posting } from "./card.js";
import { dismiss } from "./dismissing.js";
import { findPost, leadUp } from "./history.js";
import { verdictOf, withoutAnyone } from "./verdicts.js";

const RUN_AGAIN = ["Run the new call?", "Run it", "The recorded call may have had its effect, so this may repeat it."];
const CONFLICT =
  "Resume helps only once the code matches the log again. Reuse skips the new call and goes on with the recorded result. " +
  "Run again makes the new call as well.";

export const hasFailedTurn = (task) => task.status === "waiting" && task.waiting_on === "input" && Boolean(task.error);

function entry(kind, task, options) {
  const key = `${kind}.${task.id}.${task.last_seq}`;
  const build = async (signal, shownId) =>
    new Card({ key, task, shownId, lead: await leadUp(task, signal), times: when(task.updated_at), ...options(signal) });
  return { key, build };
}

// For a live task: which of these `kinds` of item moved it on, if it is not `stillSo`.
async function fateOfLive({ id, last_seq }, kinds, stillSo, signal) {
  const { task, item } = await findPost(id, last_seq, ({ body }) => kinds.includes(body.kind), signal);
  if (stillSo(task) && task.last_seq === last_seq) return null;
  return item ? verdictOf(item) : withoutAnyone(ended(task) ? "The task has ended" : "The task has moved on by itself");
}

async function fateOfFailed({ id, last_seq }, signal) {
  const { task, item } = await findPost(id, last_seq, ({ body }) => body.kind === "resolved" && !body.call_id, signal);
  if (!task.continued_as) return item && verdictOf(item);
  const retried = await findPost(task.continued_as, 0, ({ body }) => body.kind === "retry", signal);
  return { ...(retried.item ? verdictOf(retried.item) : withoutAnyone("Retried")), next: task.continued_as };
}

const retry = (id) => ({
  label: "Retry",
  style: "primary",
  title: "Goes on from where it stopped. Nothing that finished runs again",
  prepare: () => ({ body: { kind: "retry" }, send: () => post(taskPath(id, "/retry")) }),
});

export function blockedEntry(task) {
  const { cause, message } = task.blocked;
  const resume = (choice) => () => posting(task.id, { kind: "resume", choice });
  const conflict = [
    { label: "Reuse", title: "Gives the new call the recorded result", prepare: resume("reuse") },
    { label: "Run again", style: "danger", ask: RUN_AGAIN, prepare: resume("rerun") },
  ];
  return entry("blocked", task, (signal) => ({
    mark: badge("blocked"),
    subject: words(cause),
    content: [h("p.prose", message), cause === "replay_conflict" && may("write") && h("p.muted", CONFLICT)],
    choices: [
      { label: "Resume", style: "primary", title: "Tries again with the code that is deployed now", prepare: resume() },
      ...(cause === "replay_conflict" ? conflict : []),
      endTask(task.id),
    ],
    fate: () => fateOfLive(task, ["resume", "cancel"], (latest) => latest.blocked, signal),
  }));
}

export const failedTurnEntry = (task) =>
  entry("turn", task, (signal) => ({
    mark: h("span.badge.bad", "turn failed"),
    subject: words(task.reason),
    content: h("pre", task.error),
    choices: [retry(task.id), endTask(task.id)],
    fate: () => fateOfLive(task, ["retry", "message", "cancel"], hasFailedTurn, signal),
  }));

// A failure that has been dismissed can still be retried.
export function failedEntry(task, isDismissed = false) {
  function dismissal(fields) {
    const note = fields.get("note");
    return { body: { kind: "resolved", note }, send: () => dismiss(task.id, note) };
  }
  return entry("failed", task, (signal) => ({
    mark: badge("failed"),
    subject: words(task.reason),
    content: [h("pre", task.error), !isDismissed && noteField("Why it needs no retry (optional)")],
    choices: [retry(task.id), ...(isDismissed ? [] : [{ label: "Dismiss", title: "Takes it out of everyone's inbox", prepare: dismissal }])],
    fate: async () => {
      const verdict = await fateOfFailed(task, signal);
      return isDismissed && !verdict?.next ? null : verdict;
    },
  }));
}
