// One wave: its counts, a cell for each task, and its failures.

import { fill, h, sync } from "../core/dom.js";
import { clip, number } from "../core/format.js";
import { badge, taskHref } from "../widgets/labels.js";
import { bar, swatch } from "./bars.js";

const STATES = { done: "done", failed: "failed", cancelled: "cancelled", running: "in progress", unstarted: "not started", unknown: "unknown" };
// A cell that stands for several tasks has the colour of the first of these that any of them is in.
const MOST_NOTABLE = ["failed", "running", "cancelled", "unknown", "unstarted", "done"];
const MOST_CELLS = 1000;
const FAILURES_AT_ONCE = 100;
const REASON_CHARS = 400;

// The states that any of the tasks is in, each with how many are.
const tally = (tasks) =>
  Object.keys(STATES)
    .map((state) => [state, tasks.filter((task) => task.state === state).length])
    .filter(([, count]) => count);
const counted = ([state, count]) => `${number(count)} ${STATES[state]}`;
const nameOf = ({ index }) => `Task ${number(index + 1)}`;
const rangeOf = (tasks) => `Tasks ${number(tasks[0].index + 1)} to ${number(tasks.at(-1).index + 1)}`;

function showCells(parent, tasks) {
  const cell = (task) => h(`a.${task.state}`, { href: task.id && taskHref(task.id), title: `${nameOf(task)}: ${STATES[task.state]}`, tabindex: -1 });
  sync(parent, tasks, ({ index, id, state }) => `${index} ${id} ${state}`, cell);
}

const failure = (task) =>
  h(
    "li",
    h("a", { href: taskHref(task.id) }, nameOf(task)),
    h("div", h("span.muted.two-lines", task.input), h("span.prose", clip(task.reason || "No reason was recorded.", REASON_CHARS))),
  );

function standing({ settled, replaced }, over) {
  if (replaced) return "replaced";
  if (settled) return settled.shortfall ? "fell short" : "done";
  return over ? "cancelled" : "running";
}

export class WaveCard {
  #summary = h("div.stack");
  #cells = h("div.cells");
  #caption = h("p.muted");
  #zoomed = h("div.cells");
  #failuresTitle = h("strong");
  #failures = h("ol.failures");
  #more = h("button", { onclick: () => this.#showMore() });
  element = h("section.card.wave", this.#summary, this.#cells, this.#caption, this.#zoomed, this.#failuresTitle, this.#failures, this.#more);
  #tasks = [];
  // The index of the first task of the group whose own cells are shown.
  #zoomedFrom;
  // The failed tasks' indexes in the order in which they were first seen, so that a new one moves no other.
  #failed = new Set();
  #failuresShown = FAILURES_AT_ONCE;

  update(wave, tasks, over) {
    this.#tasks = tasks;
    const counts = tally(tasks);
    const late = tasks.filter((task) => task.late && (task.state === "done" || task.state === "failed")).length;
    const done = counts.find(([state]) => state === "done")?.[1];
    fill(
      this.#summary,
      h("header", h("strong", wave.name), badge(standing(wave, over)), h("span.grow"), `${number(done)} of ${number(wave.size)} done`),
      h("div.shares", counts.map(([state, count]) => bar(state, count / wave.size))),
      h("div.legend", counts.map((each) => h("span", swatch(each[0]), counted(each)))),
      wave.settled?.shortfall && h("p.problem", wave.settled.shortfall),
      late > 0 && !wave.replaced && h("p.muted", `${number(late)} finished as the wave was ending, too late for the workflow to get the result.`),
    );
    if (tasks.length > MOST_CELLS) this.#showGroups();
    else showCells(this.#cells, tasks);
    this.#showFailures();
  }

  #showGroups() {
    const size = Math.ceil(this.#tasks.length / MOST_CELLS / 10) * 10;
    const groupAt = (from) => this.#tasks.slice(from, from + size);
    const groups = Array.from({ length: Math.ceil(this.#tasks.length / size) }, (_, place) => {
      const tasks = groupAt(place * size);
      const state = MOST_NOTABLE.find((each) => tasks.some((task) => task.state === each));
      return { from: place * size, state, title: `${rangeOf(tasks)}: ${tally(tasks).map(counted).join(", ")}` };
    });
    const zoom = (from) => {
      this.#zoomedFrom = from;
      this.#showGroups();
    };
    const cell = ({ from, state, title }) => h(`button.${state}`, { title, tabindex: -1, onclick: () => zoom(from) });
    sync(this.#cells, groups, (group) => group.title, cell);
    const zoomed = this.#zoomedFrom === undefined ? [] : groupAt(this.#zoomedFrom);
    fill(this.#caption, `Each cell stands for ${size} tasks, and is red if any failed. `, zoomed.length ? `${rangeOf(zoomed)}:` : "Choose one to see its tasks.");
    showCells(this.#zoomed, zoomed);
  }

  #showMore() {
    this.#failuresShown += FAILURES_AT_ONCE;
    this.#showFailures();
  }

  #showFailures() {
    for (const { index, state } of this.#tasks) state === "failed" ? this.#failed.add(index) : this.#failed.delete(index);
    const shown = [...this.#failed].slice(0, this.#failuresShown).map((index) => this.#tasks[index]);
    const { size } = this.#failed;
    fill(this.#failuresTitle, size > 0 && `${number(size)} ${size === 1 ? "failure" : "failures"}`);
    sync(this.#failures, shown, (task) => `${task.index} ${task.id}`, failure);
    fill(this.#more, `Show more failures (${number(size - shown.length)} left)`);
    this.#more.hidden = shown.length === size;
  }
}
