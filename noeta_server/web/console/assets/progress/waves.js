// A run's waves, a page at a time.

import { remember, view } from "../core/address.js";
import { fill, h, sync } from "../core/dom.js";
import { number } from "../core/format.js";
import { empty } from "../widgets/labels.js";
import { refreshing } from "./refreshing.js";
import { WaveCard } from "./wave-card.js";
import { WaveLog } from "./wave-log.js";

const PAGE = 20;

export class Waves {
  #log;
  // The cards of the page that is shown, by wave.
  #cards = new Map();
  #list = h("div.stack");
  #none = empty("No waves", "The waves that this run plans appear here.");
  #range = h("span.muted");
  #onlyFailing = h("input", { type: "checkbox", onchange: () => this.#change({ failing: this.#onlyFailing.checked, wave: "" }) });
  #earlier = h("button", { onclick: () => this.#change({ wave: this.#first - PAGE + 1 }) }, "Earlier");
  #later = h("button", { onclick: () => this.#change({ wave: this.#first + PAGE + 1 }) }, "Later");
  #controls = h("div.actions", h("label", this.#onlyFailing, "Only waves with failures"), h("span.grow"), this.#range, this.#earlier, this.#later);
  #first = 0;

  constructor({ id, signal }) {
    this.#log = new WaveLog(id, signal);
    this.element = refreshing(signal, async () => (await this.#log.catchUp()) && this.#draw(), [this.#controls, this.#none, this.#list]);
  }

  #change(parameters) {
    remember(parameters);
    this.#draw();
  }

  #draw() {
    const log = this.#log;
    const { parameters } = view();
    const onlyFailing = (this.#onlyFailing.checked = parameters.has("failing"));
    const fails = (wave) => wave.settled?.shortfall || log.tasksOf(wave).some((task) => task.state === "failed");
    const waves = onlyFailing ? log.waves.filter(fails) : log.waves;
    const asked = Math.min(Number(parameters.get("wave")) || 1, waves.length);
    this.#first = Math.max(Math.floor((asked - 1) / PAGE) * PAGE, 0);
    const shown = waves.slice(this.#first, this.#first + PAGE);
    this.#cards = new Map(shown.map((wave) => [wave, this.#cards.get(wave) ?? new WaveCard()]));
    for (const [wave, card] of this.#cards) card.update(wave, log.tasksOf(wave), log.isOver(wave));
    sync(this.#list, shown, (wave) => wave.seq, (wave) => this.#cards.get(wave).element);
    this.#none.hidden = log.waves.length > 0;
    this.#controls.hidden = log.waves.length <= PAGE && !onlyFailing;
    fill(this.#range, shown.length ? `${number(this.#first + 1)} to ${number(this.#first + shown.length)} of ${number(waves.length)}` : "None");
    this.#earlier.disabled = this.#first === 0;
    this.#later.disabled = this.#first + PAGE >= waves.length;
  }
}
