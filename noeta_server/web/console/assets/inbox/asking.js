// The card of an approval or a question.

import { get, taskPath } from "../core/api.js";
import { h } from "../core/dom.js";
import { badge, ended, waitLabel, when } from "../widgets/labels.js";
import { approval } from "./approvals.js";
import { Card, posting } from "./card.js";
import { eventsOf, findPost, itemsOf, leadUp } from "./history.js";
import { questions } from "./questions.js";
import { EXPIRED, verdictOf, withoutAnyone } from "./verdicts.js";

const openRequests = async (task_id, signal) => (await get("pending", { task_id, own_only: true, page_size: 1000 }, signal)).requests;

// The requests about one call are CALL, CALL#2, CALL#3 and so on.
const callOf = (request_id) => request_id.split("#")[0];
const roundOf = (request_id) => Number(request_id.split("#")[1] ?? 1);

// The runner judges an edit only after the store has taken it, and refuses it by asking again.
function editJudgement({ task_id, request_id }, after, signal) {
  const call = callOf(request_id);
  const isLater = (each) => each.request_id && callOf(each.request_id) === call && roundOf(each.request_id) > roundOf(request_id);
  return async () => {
    const again = (await openRequests(task_id, signal)).find(isLater);
    if (again) return { refused: true, entry: requestEntry(again) };
    const task = await get(taskPath(task_id), {}, signal);
    for await (const recorded of eventsOf(task_id, after, task.last_seq, signal)) {
      if (itemsOf(recorded).some(({ body }) => isLater(body))) return { refused: true };
      if (recorded.event.type === "ToolStarted" && recorded.event.call.id === call) return { refused: false };
      after = recorded.seq;
    }
    return ended(task) && { refused: false };
  };
}

async function fateOf({ task_id, request_id, on, opened_at, deadline }, after, refused, signal) {
  const requests = await openRequests(task_id, signal);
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
    const lead = await leadUp(task, signal, callOf(request_id));
    const isOfWorkflow = lead.events.some(({ event }) => event.extension === "workflow" && event.kind !== "steps_voided");
    const { follow, ...parts } = on === "approval" ? approval(request, answer, isOfWorkflow) : questions(request, answer);
    const { after } = lead;
    const card = new Card({
      key, task, lead, shownId, ...parts,
      mark: badge(waitLabel(on)),
      subject: request.tool,
      times: ["asked ", when(request.opened_at), request.deadline && h("span.deadline", ", expires ", when(request.deadline))],
      isQuestion: on === "question",
      firstWins: true,
      fate: (refused) => fateOf(request, after, refused, signal),
      judgement: editJudgement(request, after, signal),
    });
    follow?.(card.element);
    return card;
  }
  return { key, build };
}
