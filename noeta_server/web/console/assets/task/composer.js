// What a person can do to a live task: send, steer, stop and cancel.

import { postToInbox } from "../core/api.js";
import { h } from "../core/dom.js";
import { keepDraft } from "../widgets/drafts.js";
import { confirmation, field, form } from "../widgets/forms.js";

const FOR_GOOD = "It ends for good, and so do its descendants. You can still fork it.";
const WHY_STOPPING_ENDS = {
  workflow: "A workflow has only one turn, so stopping it cancels the run.",
  oneShot: "This is a one-shot task, so stopping its last turn cancels it.",
};

function askToCancel(id) {
  const reason = h("input", { name: "reason" });
  const explanation = h("div.stack", h("p", FOR_GOOD), field("Reason (optional)", reason));
  confirmation("Cancel this task?", "End the task", explanation, () => postToInbox(id, { kind: "cancel", reason: reason.value }));
}

// Returns the form, and the function that tells it whether there is a turn to stop.
export function composer({ id, one_shot }, isWorkflow) {
  const placeholder = isWorkflow ? "Message, which the run gets as the signal “message”" : "Message (Ctrl+Enter sends)";
  const text = h("textarea", { name: "message", rows: 2, required: true, "aria-label": "Message", placeholder });
  const ending = isWorkflow ? WHY_STOPPING_ENDS.workflow : one_shot && WHY_STOPPING_ENDS.oneShot;
  const stopTurn = () => postToInbox(id, { kind: "cancel", reason: "", turn_only: true });

  async function act(_, action) {
    if (action === "stop") return ending ? confirmation("Stop and end this task?", "End the task", h("p", ending, " ", FOR_GOOD), stopTurn) : stopTurn();
    const sent = text.value;
    const message = { role: "user", content: [{ type: "text", text: sent }] };
    await postToInbox(id, { kind: "message", message, when: action });
    if (text.value !== sent) return;
    text.value = "";
    forgetDraft();
  }

  const stop = h(ending ? "button.danger" : "button", { value: "stop", formnovalidate: true, hidden: true, title: ending || "Keeps the task, and the text so far" }, "Stop turn");
  const buttons = h(
    "div.actions",
    h("button.primary", { value: "next_turn", title: !isWorkflow && "Opens a turn after the running one" }, "Send"),
    !isWorkflow && h("button", { value: "now", title: "Joins the running turn at its next step" }, "Steer"),
    h("span.grow"),
    stop,
    h("button.danger", { type: "button", onclick: () => askToCancel(id) }, "Cancel task"),
  );
  const element = form("form.card.composer", act, text, buttons);
  const forgetDraft = keepDraft(element, `message.${id}`);
  return [element, (stoppable) => (stop.hidden = !stoppable)];
}
