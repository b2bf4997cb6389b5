// The rows of a live list. They can be updated without moving any, so that a click lands on the row it was aimed at.

import { sync } from "../core/dom.js";
import { stringify } from "../core/json.js";

export function steadyRows(parent, render, identify) {
  let shown = [];

  function draw(items, heights = []) {
    shown = items;
    sync(parent, items, stringify, render);
    for (const [place, row] of [...parent.children].entries()) {
      row.style.setProperty("--least-height", heights[place] ? `${heights[place]}px` : "");
      row.classList.remove("outdated");
    }
  }

  // Updates only the rows that are shown, each in its place. `cut` says that the list goes on after `items`.
  // Returns how many of `items` are new, and whether anything at all has been held back.
  function patch(items, cut) {
    const latest = new Map(items.map((item) => [identify(item), item]));
    const known = new Set(shown.map(identify));
    const added = items.filter((item) => !known.has(identify(item))).length;
    const before = shown;
    const heights = [...parent.children].map((row) => row.getBoundingClientRect().height);
    const pointedAt = [...parent.children].findIndex((row) => row.matches(":hover"));
    draw(before.map((item) => latest.get(identify(item)) ?? item), heights);
    // A row that grows pushes down those after it, so only the one under the pointer may.
    const grew = [...parent.children].map((row, place) => place !== pointedAt && row.getBoundingClientRect().height > heights[place] + 0.5);
    if (grew.includes(true)) draw(shown.map((item, place) => (grew[place] ? before[place] : item)), heights);
    // New rows push others on to the next page, which does not make those out of date.
    const left = (item) => !latest.has(identify(item)) && !(cut && added);
    for (const [place, item] of shown.entries()) parent.children[place].classList.toggle("outdated", grew[place] || left(item));
    return { added, behind: stringify(shown) !== stringify(items) };
  }

  return { draw, patch, count: () => shown.length };
}
