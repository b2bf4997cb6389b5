// Text exactly as it was written, at any length.

import { add, h } from "../core/dom.js";

const PART_CHARS = 4000;
// In some scripts, the time to lay a paragraph out grows with the square of its length.
export const LONGEST_BLOCK_CHARS = 10_000;

// Where a part that begins at `start` ends: after a line if it can, and never inside a surrogate pair.
function endOfPart(text, start) {
  const part = text.slice(start, start + PART_CHARS);
  if (part.length < PART_CHARS) return text.length;
  return start + (part.lastIndexOf("\n") + 1 || PART_CHARS - /[\ud800-\udbff]$/.test(part));
}

export function splitIntoParts(text) {
  const parts = [];
  for (let start = 0; start < text.length; start += parts.at(-1).length) parts.push(text.slice(start, endOfPart(text, start)));
  return parts;
}

// The browser lays a part out only when it comes into sight.
export const part = (text) => h("span.part", text);

export const plain = (text = "", selector = "div.prose") => add(h(selector), text.length > LONGEST_BLOCK_CHARS ? splitIntoParts(text).map(part) : text);
