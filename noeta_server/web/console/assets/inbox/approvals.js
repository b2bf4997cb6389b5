// What is particular to the card of an approval.

import { diff } from "../content/blocks.js";
import { may } from "../core/caller.js";
import { fill, h } from "../core/dom.js";
import { entries, pretty } from "../core/json.js";
import { ArgumentEditor } from "./arguments.js";
import { noteField } from "./card.js";

const detail = ([name, value]) => (name === "diff" && typeof value === "string" ? diff(value) : h("pre", `${name}: ${pretty(value)}`));

// A workflow goes on with its own values and asks every time, so its approvals have no edit and no "always".
export function approval(request, answer, isOfWorkflow) {
  const editor = may("write") && !isOfWorkflow && new ArgumentEditor(request.input);
  const always = h("input", { type: "checkbox", name: "always" });
  const data = (fields) => (fields.get("note") ? { message: fields.get("note") } : undefined);
  const allow = (fields) => answer({ decision: "allow", always: fields.has("always"), data: data(fields), arguments: editor ? editor.read() : undefined });
  function follow(element) {
    const update = () => {
      fill(element.querySelector("button.primary"), editor.touched ? "Approve with changes" : "Approve");
      always.disabled = editor.touched;
      always.checked &&= !editor.touched;
    };
    editor.showDraft();
    element.addEventListener("input", update);
    update();
  }
  return {
    content: [
      request.prompt && h("p.prose", request.prompt),
      request.input !== undefined && h("pre.arguments", pretty(request.input)),
      entries(request.detail ?? {}).map(detail),
      editor?.element,
      noteField(isOfWorkflow ? "Note (optional)" : "Note for the model (optional)"),
    ],
    choices: [
      { label: "Approve", style: "primary", prepare: allow },
      { label: "Deny", style: "danger", prepare: (fields) => answer({ decision: "deny", data: data(fields) }) },
    ],
    extras: editor && [editor.button, h("label", always, "Always allow in this task")],
    follow: editor ? follow : undefined,
  };
}
