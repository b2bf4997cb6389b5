// Keyboard shortcuts.

import { may } from "../core/caller.js";
import { h } from "../core/dom.js";
import { token } from "../core/session.js";
import { newTask } from "../tasks/starting.js";
import { dialog } from "../widgets/forms.js";

function move(by) {
  const items = [...document.querySelectorAll("main .item")];
  const place = items.findIndex((item) => item.contains(document.activeElement));
  items[Math.max(0, Math.min(items.length - 1, place + by))]?.focus();
}

const go = (page) => () => (location.hash = `#/${page}`);

// For each key: its label, its action, and what the role must be allowed if that is more than reading.
const KEYS = {
  t: ["Tasks", go("tasks")],
  i: ["Inbox", go("inbox")],
  o: ["Overview", go("overview")],
  r: ["Runners", go("runners"), "administer"],
  s: ["Schedules", go("schedules")],
  n: ["New task", newTask, "write"],
  j: ["Next row or request", () => move(1)],
  k: ["Previous row or request", () => move(-1)],
  "/": ["Filter, or write a message", () => document.querySelector("main [type=search], main textarea")?.focus()],
  "?": ["This list", showKeys],
};

const isOffered = (key) => Object.hasOwn(KEYS, key) && may(KEYS[key][2] ?? "read");

// A field that is removed or hidden loses the focus without a word, while its typist goes on. So typing lasts until
// the person moves on: by a click, Escape, or putting the focus somewhere else.
let typing = false;
const isField = (element) => element.matches("input, textarea, select");
addEventListener("focusin", (event) => (typing = isField(event.target)));
addEventListener("pointerdown", () => (typing = false));

export function showKeys() {
  const rows = Object.keys(KEYS).filter(isOffered).map((key) => [key, KEYS[key][0]]);
  rows.push(["1–5", "A task's tabs"], ["Ctrl+Enter", "Send, approve or answer"], ["Esc", "Leave a field or dialog"]);
  const list = h("dl.keys", rows.map(([key, label]) => [h("dt", h("kbd", key)), h("dd", label)]));
  dialog("Keys", list, h("form", { method: "dialog" }, h("button", "Close")));
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !token() || document.querySelector("dialog")) return;
  if (typing || isField(event.target)) {
    typing = event.key !== "Escape";
    if (!typing) event.target.blur();
  } else if (isOffered(event.key)) {
    event.preventDefault();
    KEYS[event.key][1]();
  } else if (/^[1-5]$/.test(event.key)) document.querySelectorAll("[role=tab]:not([hidden])")[event.key - 1]?.click();
}
