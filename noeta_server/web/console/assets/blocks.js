// The content of messages and results: text, pictures, diffs and long outputs.

import { request } from "./api.js";
import { h } from "./dom.js";
import { form } from "./widgets.js";

const LINES = { "+": "added", "-": "removed", "@": "muted" };

const fetchBlob = async (id) => (await request(`blobs/${encodeURIComponent(id)}`)).blob();

export const diff = (text) =>
  h("pre.diff", text.replace(/\n$/, "").split("\n").map((line) => h(`span.${LINES[line[0]] ?? ""}`, line, "\n")));

// Drawn on a canvas, so that the bytes never get an address on this origin.
function picture({ blob_id, data }) {
  const canvas = h("canvas", { role: "img", "aria-label": "Attached image" });
  async function draw() {
    const blob = blob_id ? await fetchBlob(blob_id) : new Blob([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))]);
    const bitmap = await createImageBitmap(blob);
    [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
  }
  draw().catch((error) => canvas.replaceWith(h("p.muted", `An image cannot be shown: ${error.message}`)));
  return canvas;
}

export function download(id) {
  async function save() {
    const href = URL.createObjectURL(new Blob([await fetchBlob(id)], { type: "application/octet-stream" }));
    h("a", { href, download: `output-${id.slice(0, 8)}.txt` }).click();
    URL.revokeObjectURL(href);
  }
  return form("form", save, h("button", "Download the whole output"));
}

export function blocks(content = [], textAs = "div.prose") {
  if (typeof content === "string") return content && h(textAs, content);
  return content.map((block) => {
    if (block.type === "text") return h(textAs, block.text);
    if (block.type === "image") return picture(block);
    if (block.type === "tool_reference") return h("p.muted", `Loaded the tool ${block.tool_name}`);
    return block.type === "thinking" && block.text && h("details.muted", h("summary", "Thinking"), h("div.prose", block.text));
  });
}
