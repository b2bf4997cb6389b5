// Editing the arguments of a call that waits for approval.

import { escapeHidden, fill, h } from "../core/dom.js";
import { entries, parse, pretty, stringify } from "../core/json.js";

const MOST_ROWS = 16;

const isObject = (value) => value !== null && typeof value === "object" && Object.getPrototypeOf(value) === null;

// Gives what the store must merge into `before` to make `after`, and adds a line to `lines` for each change.
function changesBetween(before, after, lines, path = "") {
  const missing = Object.keys(before).find((key) => !(key in after));
  if (missing !== undefined) throw new Error(`“${path}${missing}” cannot be removed. Put it back, with another value if need be.`);
  const changes = Object.create(null);
  for (const [key, value] of entries(after)) {
    const old = before[key];
    if (isObject(old) && isObject(value)) {
      const inner = changesBetween(old, value, lines, `${path}${key}.`);
      if (Object.keys(inner).length) changes[key] = inner;
    } else if (old === undefined || stringify(old) !== stringify(value)) {
      changes[key] = value;
      lines.push(`${path}${key}: ${old === undefined ? "(not given)" : stringify(old)} → ${stringify(value)}`);
    }
  }
  return changes;
}

function readEdit(original, text) {
  let edited;
  try {
    edited = parse(text);
  } catch (error) {
    throw new Error(`The arguments are not valid JSON: ${error.message}`);
  }
  if (!isObject(edited)) throw new Error("The arguments must be a JSON object, in braces.");
  const lines = [];
  const changes = changesBetween(original, edited, lines);
  return { lines, changes: lines.length ? changes : undefined };
}

export class ArgumentEditor {
  #original;
  #text;
  #field = h("textarea.mono", { name: "arguments", "aria-label": "Arguments", spellcheck: "false" });
  #summary = h("pre.changes");
  element = h("div.stack", { hidden: true }, this.#field, this.#summary);
  button = h("button", { type: "button", onclick: () => this.#toggle() }, "Edit arguments");

  constructor(original) {
    this.#original = original;
    this.#field.value = this.#text = escapeHidden(pretty(original));
    this.#field.rows = Math.min(MOST_ROWS, this.#text.split("\n").length + 1);
    this.#field.addEventListener("input", () => this.#summarise());
  }

  get touched() {
    return this.#field.value !== this.#text;
  }

  // The changes to send, if there are any. Throws if they cannot be sent.
  read() {
    return this.touched ? readEdit(this.#original, this.#field.value).changes : undefined;
  }

  // An edit that a draft has brought back must be in sight, since Approve would send it.
  showDraft() {
    if (this.touched) this.#show(true);
  }

  #toggle() {
    this.#field.value = this.#text;
    this.#show(this.element.hidden);
    this.#field.dispatchEvent(new Event("input", { bubbles: true }));
    this.#field.focus({ preventScroll: true });
  }

  #show(open) {
    this.element.hidden = !open;
    fill(this.button, open ? "Discard changes" : "Edit arguments");
    this.#summarise();
  }

  #summarise() {
    try {
      fill(this.#summary, readEdit(this.#original, this.#field.value).lines.join("\n") || "Nothing is changed yet.").classList.remove("problem");
    } catch (error) {
      fill(this.#summary, error.message).classList.add("problem");
    }
  }
}
