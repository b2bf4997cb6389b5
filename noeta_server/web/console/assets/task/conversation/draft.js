// The reply that is being written.

import { StreamedText } from "../../content/streamed.js";
import { fill, h } from "../../core/dom.js";

export class Draft {
  #body = h("div.body");
  #seq = 0;
  #parts;
  element = h("div.entry.assistant.draft", { hidden: true }, h("div.who", "writing"), this.#body);

  // A reply, a retry or the end of the turn takes the place of its draft.
  add({ event, seq }) {
    const passes = event.type === "InputTaken" || (event.kind === "notice" && event.data?.kind !== "cut_short");
    if (!passes && seq > this.#seq) this.#restart(seq);
  }

  write({ seq, offset = 0, text = "", thinking }) {
    if (seq < this.#seq) return;
    if (seq > this.#seq) this.#restart(seq);
    if (!this.#parts) this.#show();
    const part = this.#parts[thinking ? 0 : 1];
    const points = [...text];
    part.text.write((offset > part.held ? "… " : "") + points.slice(Math.max(0, part.held - offset)).join(""));
    part.held = Math.max(part.held, offset + points.length);
  }

  #show() {
    this.#parts = [0, 1].map(() => ({ text: new StreamedText(), held: 0 }));
    fill(this.#body, h("div.thinking.muted", this.#parts[0].text.element), this.#parts[1].text.element);
    this.element.hidden = false;
  }

  #restart(seq) {
    this.#seq = seq;
    this.#parts = undefined;
    this.element.hidden = true;
    fill(this.#body);
  }
}
