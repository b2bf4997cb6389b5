// Keyboard shortcuts.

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

const KEYS = {
  t: ["Tasks", go("tasks")],
  i: ["Inbox", go("inbox")],
  o: ["Overview", go("overview")],
  r: ["Runners", go("runners")],
  s: ["Schedules", go("schedules")],
  n: ["New task", newTask],
  j: ["Next row or request", () => move(1)],
  k: ["Previous row or request", () => move(-1)],
  "/": ["Filter, or write a message", () => document.querySelector("main [type=search], main textarea")?.focus()],
  "?": ["This list", showKeys],
};

export function showKeys() {
  const rows = Object.entries(KEYS).map(([key, [label]]) => [key, label]);
  rows.push(["1–5", "A task's tabs"], ["Ctrl+Enter", "Send, approve or answer"], ["Esc", "Leave a field or dialog"]);
  const list = h("dl.keys", rows.map(([key, label]) => [h("dt", h("kbd", key)), h("dd", label)]));
  dialog("Keys", list, h("form", { method: "dialog" }, h("button", "Close")));
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !token() || document.querySelector("dialog")) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (KEYS[event.key]) {
    event.preventDefault();
    KEYS[event.key][1]();
  } else if (/^[1-5]$/.test(event.key)) document.querySelectorAll("[role=tab]:not([hidden])")[event.key - 1]?.click();
}
