// The card of an approval or a question.

import { get, taskPath } from "../core/api.js";
import { badge, waitLabel, when } from "../widgets/labels.js";
import { approval } from "./approvals.js";
import { Card, posting } from "./card.js";
import { findPost, leadUp } from "./history.js";
import { questions } from "./questions.js";
import { EXPIRED, verdictOf, withoutAnyone } from "./verdicts.js";

async function fateOf({ task_id, request_id, on, opened_at, deadline }, after, refused, signal) {
  const { requests } = await get("pending", { task_id, own_only: true, page_size: 1000 }, signal);
  const isListed = requests.some((open) => open.task_id === task_id && open.request_id === request_id);
  if (isListed && !refused) return null;
  const isAnswer = ({ body }) => body.kind === "answer" && body.request_id === request_id;
  const isCancel = ({ body, at }) => body.kind === "cancel" && at >= opened_at;
  const { item } = await findPost(task_id, after, (each) => isAnswer(each) || isCancel(each), signal);
  if (item) return verdictOf(item, on === "question");
  // An overdue request stays in the list until a runner denies it.
  return isListed && deadline ? EXPIRED : withoutAnyone("Withdrawn: the task no longer needs an answer to this");
}

export function requestEntry(request) {
  const { task_id, request_id, on } = request;
  const key = `request.${task_id}.${request_id}`;
  const answer = (fields) => posting(task_id, { kind: "answer", request_id, ...fields });
  async function build(signal, shownId) {
    const task = await get(taskPath(task_id), {}, signal);
    const lead = await leadUp(task, signal, request_id.split("#")[0]);
    const isOfWorkflow = lead.events.some(({ event }) => event.extension === "workflow" && event.kind !== "steps_voided");
    const { follow, ...parts } = on === "approval" ? approval(request, answer, isOfWorkflow) : questions(request, answer);
    const { after } = lead;
    const card = new Card({
      key, task, lead, shownId, ...parts,
      mark: badge(waitLabel(on)),
      subject: request.tool,
      times: ["asked ", when(request.opened_at), request.deadline && [", expires ", when(request.deadline)]],
      isQuestion: on === "question",
      firstWins: true,
      fate: (refused) => fateOf(request, after, refused, signal),
    });
    follow?.(card.element);
    return card;
  }
  return { key, build };
}
