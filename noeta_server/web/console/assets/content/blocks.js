// The content of messages and results: text, pictures, diffs and long outputs.

import { request } from "../core/api.js";
import { h } from "../core/dom.js";
import { form } from "../widgets/forms.js";

const LINES = { "+": "added", "-": "removed", "@": "muted" };

const fetchBlob = async (id) => (await request(`blobs/${encodeURIComponent(id)}`)).blob();

const bytesOf = async ({ blob_id, data }) =>
  blob_id ? fetchBlob(blob_id) : new Blob([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))]);

export const diff = (text) =>
  h("pre.diff", text.replace(/\n$/, "").split("\n").map((line) => h(`span.${LINES[line[0]] ?? ""}`, line, "\n")));

// Drawn on a canvas, so that the bytes never get an address on this origin.
function picture({ blob_id, data }) {
  const canvas = h("canvas", { role: "img", "aria-label": "Attached image" });
  async function draw() {
    const blob = await bytesOf({ blob_id, data });
    const bitmap = await createImageBitmap(blob);
    [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
  }
  draw().catch((error) => canvas.replaceWith(h("p.muted", `An image cannot be shown: ${error.message}`)));
  return canvas;
}

function saveButton(file, name, label) {
  async function save() {
    const href = URL.createObjectURL(new Blob([await bytesOf(file)], { type: "application/octet-stream" }));
    h("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
  }
  return form("form", save, h("button", label));
}

export const download = (id) => saveButton({ blob_id: id }, `output-${id.slice(0, 8)}.txt`, "Download the whole output");

// The sender chose the name, so the saved file is always given the ending of a PDF.
function pdf(block) {
  const name = `${(block.name || "document").replace(/\.pdf$/i, "")}.pdf`;
  return saveButton(block, name, `Download ${name}`);
}

export function blocks(content = [], textAs = "div.prose") {
  if (typeof content === "string") return content && h(textAs, content);
  return content.map((block) => {
    if (block.type === "text") return h(textAs, block.text);
    if (block.type === "image") return picture(block);
    if (block.type === "document") return pdf(block);
    if (block.type === "tool_reference") return h("p.muted", `Loaded the tool ${block.tool_name}`);
    return block.type === "thinking" && block.text && h("details.muted", h("summary", "Thinking"), h("div.prose", block.text));
  });
}
