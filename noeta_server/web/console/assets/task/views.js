// The tabs of a task. A view has an `element`, and takes events one by one (`add`) or all at once (`draw`).

import { fill, h } from "../core/dom.js";
import { number } from "../core/format.js";
import { Timeline } from "../progress/timeline.js";
import { Waves } from "../progress/waves.js";
import { taskTable } from "../tasks/table.js";
import { form } from "../widgets/forms.js";
import { empty } from "../widgets/labels.js";
import { Conversation } from "./conversation.js";
import { RawEvents } from "./raw-events.js";

const DRAW_MS = 500;

export class TaskViews {
  #views = new Map();
  #current = "Conversation";
  #place = h("div");
  #tabs = h("div.tabs", { role: "tablist" });
  #more = h("button");
  #earlier = form("form.earlier", () => this.#loadEarlier(), this.#more);
  element = h("div", this.#tabs, this.#earlier, this.#place);

  constructor(log, task) {
    const tree = () => ({ element: taskTable(log.signal, { root_id: task.root_id }, () => empty("This tree is gone")) });
    const isRun = log.events.some(({ event }) => event.extension === "workflow");
    this.log = log;
    this.makers = {
      Conversation: () => new Conversation(log),
      Timeline: () => new Timeline(log),
      Events: () => new RawEvents(log),
      Tree: tree,
      Waves: () => new Waves(log),
    };
    const choose = (name) => {
      this.#show(name);
      scrollTo(0, name === "Conversation" ? document.documentElement.scrollHeight : 0);
    };
    const tab = (name) => h("button", { role: "tab", onclick: () => choose(name) }, name);
    fill(this.#tabs, Object.keys(this.makers).map(tab));
    this.#tabs.lastChild.hidden = !isRun && !log.earlier;
    this.#show(this.#current);
    const timer = setInterval(() => document.hidden || this.#views.get(this.#current).draw?.(), DRAW_MS);
    log.signal.addEventListener("abort", () => clearInterval(timer));
  }

  add(recorded) {
    if (recorded.event.extension === "workflow") this.#tabs.lastChild.hidden = false;
    for (const view of this.#views.values()) view.add?.(recorded);
  }

  liveText(piece) {
    this.#views.get("Conversation")?.liveText(piece);
  }

  #show(name) {
    if (!this.#views.has(name)) {
      const made = this.makers[name]();
      if (made.add) for (const recorded of this.log.events) made.add(recorded);
      this.#views.set(name, made);
    }
    const view = this.#views.get(name);
    this.#current = name;
    view.draw?.();
    fill(this.#place, view.element);
    for (const tab of this.#tabs.children) tab.ariaSelected = String(tab.textContent === name);
    this.#earlier.hidden = !this.log.earlier || name === "Tree" || name === "Waves";
    fill(this.#more, `Load earlier (${number(this.log.earlier)} more)`);
  }

  async #loadEarlier() {
    await this.log.loadThrough(this.log.earlier);
    const page = document.documentElement;
    const fromEnd = page.scrollHeight - page.scrollTop;
    for (const [name, view] of this.#views) if (view.add) this.#views.delete(name);
    this.#show(this.#current);
    page.scrollTop = page.scrollHeight - fromEnd;
  }
}
