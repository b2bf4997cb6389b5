// A run's waves, and how much of each is covered.

import { fill, h } from "../core/dom.js";
import { number } from "../core/format.js";
import { badge, empty, loading, taskHref } from "../widgets/labels.js";

const STATES = ["done", "failed", "cancelled", "running"];
const SHOWN_TASKS = 500;

function fold(waves, { seq, event: { extension, kind, data } }) {
  if (extension !== "workflow") return;
  // The records of concurrent waves interleave. In a log with no numbers, each belongs to the newest wave.
  const wave = data?.call ? waves.findLast((each) => each.call === data.call) : waves.at(-1);
  const mark = ({ index = 0, child_id }, state) => wave?.tasks.set(index, { id: child_id, state });
  if (kind === "wave_planned" && !data.offset) waves.push({ seq, call: data.call, name: data.name, size: data.size ?? 0, tasks: new Map() });
  else if (kind === "wave_dispatched") for (const attempt of data.attempts ?? []) mark(attempt, "running");
  else if (kind === "wave_task_settled") mark(data.attempt, data.will_retry ? "running" : data.status);
  else if (kind === "wave_settled" && wave) wave.settled = data;
  else if (kind === "stream_invalidated") for (const each of waves) each.void ||= data.calls ? data.calls.includes(each.call) : each.seq >= data.from_seq;
}

function card({ name, size, tasks, settled, void: replaced }, runEnded) {
  const over = settled || runEnded;
  const shown = [...tasks].map(([index, { id, state }]) => ({ index, id, state: over && state === "running" ? "cancelled" : state }));
  const count = (state) => (settled ? (settled.coverage?.[state] ?? 0) : shown.filter((task) => task.state === state).length);
  const part = (state) => {
    const element = h(`i.${state}`);
    element.style.width = `${(count(state) / (size || 1)) * 100}%`;
    return element;
  };
  const cell = ({ index, id, state }) => h(`a.${state}`, { href: taskHref(id), title: `Task ${index + 1}: ${state}` });
  let state = over ? "cancelled" : "running";
  if (settled) state = settled.shortfall ? "fell short" : "done";
  return h(
    "section.card.wave",
    h("header", h("strong", name), badge(replaced ? "replaced" : state), h("span.grow"), `${number(count("done"))} of ${number(size)} done`),
    h("div.coverage", STATES.map(part)),
    h("div.legend", STATES.map((each) => h("span", h(`i.swatch.${each}`), `${number(count(each))} ${each}`))),
    settled?.shortfall && h("p.problem", settled.shortfall),
    h("div.cells", shown.slice(0, SHOWN_TASKS).map(cell)),
    shown.length > SHOWN_TASKS && h("p.muted", `The first ${SHOWN_TASKS} tasks. The Tree tab lists them all.`),
  );
}

export class Waves {
  element = h("div.stack", loading());
  #waves = [];
  #through = 0;
  #ready = false;

  // A wave's plan may lie far before the loaded events, so this view reads the log from its start.
  constructor(log) {
    this.log = log;
    this.#readEarlier().catch((error) => fill(this.element, h("p.problem", error.message)));
  }

  async #readEarlier() {
    for await (const page of this.log.pages(0, this.log.earlier)) this.#take(page);
    this.#ready = true;
    this.draw();
  }

  #take(events) {
    for (const recorded of events) if (recorded.seq > this.#through) fold(this.#waves, recorded);
    this.#through = events.at(-1).seq;
  }

  draw() {
    if (!this.#ready || this.#through === this.log.events.at(-1).seq) return;
    this.#take(this.log.events);
    const runEnded = this.log.events.at(-1).event.type === "TaskEnded";
    const cards = this.#waves.map((wave) => card(wave, runEnded));
    fill(this.element, cards.length ? cards : empty("No waves", "A workflow's waves appear here as it plans them."));
  }
}
