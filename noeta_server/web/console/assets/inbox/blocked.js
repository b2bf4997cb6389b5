// Blocked tasks, as cards that resume them.

import { postToInbox } from "../core/api.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { cardForm } from "../widgets/forms.js";
import { badge, taskLink, when } from "../widgets/labels.js";
import { listing } from "../widgets/listing.js";

export function blockedCard({ id, agent, updated_at, blocked: { cause, message } }) {
  const resume = (_, choice) => postToInbox(id, { kind: "resume", choice: choice || null });
  const choices = cause === "replay_conflict" && [
    h("button", { value: "reuse", title: "Gives the new call the recorded result" }, "Reuse"),
    h("button.danger", { value: "rerun", title: "Runs the new call, which may repeat an effect" }, "Run again"),
  ];
  return cardForm(
    "form.card.request.item",
    resume,
    h("header", badge("blocked"), h("strong", words(cause ?? "")), h("span.muted.grow", agent, " · ", taskLink(id)), h("span.muted", when(updated_at))),
    h("p.prose", message),
    h("div.actions", h("button.primary", { title: "Tries again with the code that is deployed now" }, "Resume"), choices),
  );
}

export const blockedList = (signal) => listing(signal, { path: "tasks", key: "tasks", query: { blocked: true }, render: blockedCard, size: 10 });
