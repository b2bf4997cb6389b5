// Approvals and questions, as forms that answer them.

import { diff } from "../content/blocks.js";
import { postToInbox } from "../core/api.js";
import { h } from "../core/dom.js";
import { entries, pretty } from "../core/json.js";
import { cardForm } from "../widgets/forms.js";
import { badge, taskLink, waitLabel, when } from "../widgets/labels.js";
import { listing } from "../widgets/listing.js";

function card(request, toAnswer, ...children) {
  const { task_id, request_id } = request;
  const send = (fields, decision) => postToInbox(task_id, { kind: "answer", request_id, ...toAnswer(fields, decision) });
  const head = h(
    "header",
    badge(waitLabel(request.on)),
    h("strong.mono", request.tool),
    h("span.muted.grow", request.agent, " · ", taskLink(task_id)),
    h("span.muted", "asked ", when(request.opened_at), request.deadline && [", expires ", when(request.deadline)]),
  );
  return cardForm("form.card.request.item", send, head, children);
}

function approval(request) {
  const toAnswer = (fields, decision) => ({
    decision,
    always: decision === "allow" && fields.has("always"),
    data: fields.get("message") ? { message: fields.get("message") } : null,
  });
  const detail = ([name, value]) =>
    name === "diff" && typeof value === "string" ? diff(value) : h("pre", `${name}: ${pretty(value)}`);
  return card(
    request,
    toAnswer,
    request.prompt && h("p.prose", request.prompt),
    request.input !== undefined && h("pre.arguments", pretty(request.input)),
    entries(request.detail ?? {}).map(detail),
    h(
      "div.actions",
      h("button.primary", { value: "allow" }, "Approve"),
      h("button.danger", { value: "deny" }, "Deny"),
      h("input.note.grow", { name: "message", placeholder: "Note for the model (optional)", "aria-label": "Note" }),
      request.tool && h("label", h("input", { type: "checkbox", name: "always" }), "Always allow in this task"),
    ),
  );
}

function choices({ question, options = [], multiSelect }, index) {
  const option = ({ label, description }, value) =>
    h(
      "label",
      h("input", { type: multiSelect ? "checkbox" : "radio", name: `selected${index}`, value }),
      label,
      description && h("span.muted", description),
    );
  const other = h("input", { name: `other${index}`, placeholder: "In your own words", "aria-label": "In your own words" });
  return h("fieldset", h("legend.prose", question), options.map(option), other);
}

function questions(request) {
  const asked = request.detail?.questions ?? [];
  function toAnswer(fields, decision) {
    if (decision === "deny") return { decision };
    const answer = ({ id, options }, index) => {
      const selected = fields.getAll(`selected${index}`).map((place) => options[place].label);
      return [id, { selected, other: fields.get(`other${index}`) || undefined }];
    };
    return { data: { answers: Object.fromEntries(asked.map(answer)) } };
  }
  const buttons = h("div.actions", h("button.primary", "Answer"), h("button", { value: "deny" }, "Decline"));
  return card(request, toAnswer, asked.map(choices), buttons);
}

const render = (request) => (request.on === "approval" ? approval(request) : questions(request));

export const requestList = (signal, query, none) =>
  listing(signal, { path: "pending", key: "requests", query, render, none });
