// What is particular to the card of a question.

import { may } from "../core/caller.js";
import { h } from "../core/dom.js";

function fieldset({ question, options = [], multiSelect }, index) {
  const option = ({ label, description }, value) =>
    h("label", h("input", { type: multiSelect ? "checkbox" : "radio", name: `selected${index}`, value }), label, description && h("span.muted", description));
  function clear() {
    for (const radio of element.querySelectorAll("[type=radio]")) radio.checked = false;
    element.dispatchEvent(new Event("input", { bubbles: true }));
  }
  const own = h(
    "div.actions",
    h("input.grow", { name: `other${index}`, placeholder: "In your own words", "aria-label": "In your own words", autocomplete: "off" }),
    options.length > 0 && !multiSelect && h("button.quiet", { type: "button", onclick: clear }, "Clear choice"),
  );
  const element = h("fieldset", h("legend.prose", question), options.map(option), may("write") && own);
  return element;
}

export function questions(request, answer) {
  const asked = request.detail?.questions ?? [];
  const typed = (fields, index) => fields.get(`other${index}`).trim();
  function reply(fields) {
    const one = ({ id, question, options }, index) => {
      const selected = fields.getAll(`selected${index}`).map((place) => options[place].label);
      if (!selected.length && !typed(fields, index)) throw new Error(`Choose or write an answer to “${question}”`);
      return [id, { selected, other: typed(fields, index) || undefined }];
    };
    return answer({ data: { answers: Object.fromEntries(asked.map(one)) } });
  }
  function decline(fields) {
    const lines = asked.map(({ question }, index) => typed(fields, index) && `${asked.length > 1 ? `${question} ` : ""}${typed(fields, index)}`);
    const message = lines.filter(Boolean).join("\n");
    return answer({ decision: "deny", data: message ? { message } : undefined });
  }
  return {
    content: asked.map(fieldset),
    choices: [
      { label: "Answer", style: "primary", prepare: reply },
      { label: "Decline", title: "The model is told so, with any words that you have typed", prepare: decline },
    ],
  };
}
