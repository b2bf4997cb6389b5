// What a person can do to a live task: send, steer, stop and cancel.

import { postToInbox } from "../core/api.js";
import { h } from "../core/dom.js";
import { field, form, formDialog } from "../widgets/forms.js";

export function composer(id) {
  const text = h("textarea", { rows: 2, required: true, "aria-label": "Message", placeholder: "Message (Ctrl+Enter sends)" });
  async function act(_, action) {
    if (action === "stop") return postToInbox(id, { kind: "cancel", reason: "", turn_only: true });
    const sent = text.value;
    const message = { role: "user", content: [{ type: "text", text: sent }] };
    await postToInbox(id, { kind: "message", message, when: action });
    if (text.value === sent) text.value = "";
  }
  const cancel = () =>
    formDialog(
      "Cancel this task?",
      "End the task",
      (fields) => postToInbox(id, { kind: "cancel", reason: fields.get("reason") }),
      h("p.muted", "It ends for good, and so do its descendants. You can still fork it."),
      field("Reason (optional)", h("input", { name: "reason" })),
    );
  const buttons = h(
    "div.actions",
    h("button.primary", { value: "next_turn", title: "Opens a turn after the running one" }, "Send"),
    h("button", { value: "now", title: "Joins the running turn at its next step" }, "Steer"),
    h("span.grow"),
    h("button", { value: "stop", formnovalidate: true }, "Stop turn"),
    h("button.danger", { type: "button", onclick: cancel }, "Cancel task"),
  );
  return form("form.card.composer", act, text, buttons);
}
