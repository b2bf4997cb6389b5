// The content of messages and results. Only a model's replies are read as Markdown.

import { h } from "../core/dom.js";
import { pdf, picture } from "./files.js";
import { markdown } from "./markdown.js";
import { plain } from "./text.js";

const LINES = { "+": "added", "-": "removed", "@": "muted" };

export const diff = (text) =>
  h("pre.diff", text.replace(/\n$/, "").split("\n").map((line) => h(`span.${LINES[line[0]] ?? ""}`, line, "\n")));

export const exact = (text) => plain(text, "pre");

function isJson(text) {
  try {
    return /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

// A typed answer is data, in which Markdown would eat asterisks and backslashes.
export const reply = (text) => (isJson(text) ? exact(text) : markdown(text));

export const thinking = (text) => text && h("details.thinking.muted", h("summary", "Thinking"), plain(text));

export function blocks(content = [], showText = plain) {
  if (typeof content === "string") return content && showText(content);
  return content.map((block) => {
    if (block.type === "text") return block.text && showText(block.text);
    if (block.type === "image") return picture(block);
    if (block.type === "document") return pdf(block);
    if (block.type === "tool_reference") return h("p.muted", `Loaded the tool ${block.tool_name}`);
    return block.type === "thinking" && thinking(block.text);
  });
}
