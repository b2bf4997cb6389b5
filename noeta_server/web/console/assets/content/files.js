// Images, PDFs and long outputs, which are either in a block or blobs of their own.

import { request } from "../core/api.js";
import { h } from "../core/dom.js";
import { dialog, form } from "../widgets/forms.js";

const fetchBlob = async (id) => (await request(`blobs/${encodeURIComponent(id)}`)).blob();

const bytesOf = async ({ blob_id, data }) =>
  blob_id ? fetchBlob(blob_id) : new Blob([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))]);

// Drawn on a canvas, so that the bytes never get an address on this origin.
function canvasOf(image) {
  const canvas = h("canvas", { role: "img", "aria-label": "Attached image", width: image.width, height: image.height });
  canvas.getContext("2d").drawImage(image, 0, 0);
  return canvas;
}

function enlarge(image) {
  const frame = h("div.scroll", canvasOf(image));
  const actual = h("input", { type: "checkbox", onchange: () => frame.classList.toggle("actual", actual.checked) });
  const actions = h("form.actions", { method: "dialog" }, h("label.grow", actual, "Actual size"), h("button", { autofocus: true }, "Close"));
  dialog(`Image, ${image.width} × ${image.height}`, frame, actions).classList.add("enlarged");
}

export function picture(block) {
  const button = h("button.picture", { type: "button", "aria-label": "Enlarge the image", onclick: () => enlarge(button.firstChild), disabled: true });
  async function draw() {
    button.append(canvasOf(await createImageBitmap(await bytesOf(block))));
    button.disabled = false;
  }
  draw().catch((error) => button.replaceWith(h("p.muted", `An image cannot be shown: ${error.message}`)));
  return button;
}

function saveButton(file, name, label) {
  async function save() {
    const href = URL.createObjectURL(new Blob([await bytesOf(file)], { type: "application/octet-stream" }));
    h("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
  }
  return form("form.save", save, h("button", label));
}

export const download = (id) => saveButton({ blob_id: id }, `output-${id.slice(0, 8)}.txt`, "Download the whole output");

// The sender chose the name, so the saved file is always given the ending of a PDF.
export function pdf(block) {
  const name = `${(block.name || "document").replace(/\.pdf$/i, "")}.pdf`;
  return saveButton(block, name, `Download ${name}`);
}
