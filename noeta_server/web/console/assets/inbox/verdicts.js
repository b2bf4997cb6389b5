// What became of a card, in words. A verdict has `words`, a `tone`, and `by` if a person brought it about.

import { clock, number, dollars } from "../core/format.js";
import { stringify } from "../core/json.js";

const chosen = ({ selected, other }) => [selected, other].flat().filter(Boolean).join(", ");

function answer({ decision, always, data, arguments: changes }, isQuestion) {
  if (decision === "deny") return [isQuestion ? "Declined" : "Denied", "bad", data?.message];
  if (isQuestion) return ["Answered", "good", Object.values(data?.answers ?? {}).map(chosen).join("; ")];
  if (changes) return ["Approved with changes", "good", [stringify(changes), data?.message].filter(Boolean).join(" ")];
  return [always ? "Approved for the rest of the task" : "Approved", "good", data?.message];
}

const caps = ({ tokens, usd }) => [tokens && `${number(tokens)} tokens`, usd && dollars(usd)].filter(Boolean).join(" and ");
const FINDINGS = { true: "Recorded as having happened", false: "Recorded as not having happened", undefined: "Checked" };
const RESUMES = { reuse: "Resumed with the recorded result", rerun: "Resumed with the new call", undefined: "Resumed" };

// For each kind of inbox item: what was done, the tone, and any detail.
const DEEDS = {
  answer,
  cancel: ({ turn_only, reason }) => [turn_only ? "Withdrawn: the turn was stopped" : "Withdrawn: the task was cancelled", "", reason],
  resume: ({ choice }) => [RESUMES[choice], "good"],
  retry: () => ["Retried", "good"],
  message: () => ["Given a new message", ""],
  resolved: ({ call_id, happened, note }) => (call_id ? [FINDINGS[happened], "good", note] : ["Dismissed", "", note]),
  budget_set: ({ budget }) => [`Budget set to ${caps(budget)}`, "good"],
};

export const withoutAnyone = (words) => ({ words, tone: "" });
export const EXPIRED = withoutAnyone("Expired: nobody decided before its deadline, so it counts as denied");

export function verdictOf({ body, by, at }, isQuestion) {
  if (by === "deadline" && body.kind === "answer") return EXPIRED;
  const [deed, tone, detail] = DEEDS[body.kind](body, isQuestion);
  return { by, tone, isEdit: Boolean(body.arguments), words: `${deed}${by ? ` by ${by}` : ""} at ${clock(at)}${detail ? `: ${detail}` : ""}` };
}
