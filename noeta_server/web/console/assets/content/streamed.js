// Markdown that is still being written. Only its last blocks are drawn again, so a piece costs the same at any length.

import { fill, h } from "../core/dom.js";
import { markdown, MOST_CHARS, startOfLastBlock } from "./markdown.js";
import { LONGEST_BLOCK_CHARS, part, splitIntoParts } from "./text.js";

const SETTLE_CHARS = 2000;

export class StreamedText {
  #settled = h("div");
  #end = h("div");
  #rest = "";
  #length = 0;
  #formatted = true;
  #due = false;
  element = h("div.streamed", this.#settled, this.#end);

  write(text) {
    this.#rest += text;
    this.#length += text.length;
    if (!this.#due) requestAnimationFrame(() => this.#draw());
    this.#due = true;
  }

  #draw() {
    this.#due = false;
    this.#formatted &&= this.#length <= MOST_CHARS;
    if (this.#formatted && this.#rest.length > SETTLE_CHARS) {
      const cut = startOfLastBlock(this.#rest);
      if (cut) this.#settled.append(markdown(this.#rest.slice(0, cut)));
      this.#rest = this.#rest.slice(cut);
      this.#formatted = this.#rest.length <= LONGEST_BLOCK_CHARS;
    }
    if (this.#formatted) return fill(this.#end, markdown(this.#rest));
    const parts = splitIntoParts(this.#rest);
    this.#rest = parts.pop() ?? "";
    if (parts.length) this.#settled.append(h("div.prose", parts.map(part)));
    return fill(this.#end, h("div.prose", this.#rest));
  }
}
