// The tabs of a task. A view has an `element`, and takes events one by one (`add`) or all at once (`draw`).

import { remember, view as address } from "../core/address.js";
import { fill, h } from "../core/dom.js";
import { number } from "../core/format.js";
import { Timeline } from "../progress/timeline.js";
import { Waves } from "../progress/waves.js";
import { taskTable } from "../tasks/table.js";
import { form } from "../widgets/forms.js";
import { empty } from "../widgets/labels.js";
import { Draft } from "./conversation/draft.js";
import { Conversation } from "./conversation/view.js";
import { RawEvents } from "./raw-events.js";

const DRAW_MS = 500;

export class TaskViews {
  #views = new Map();
  #current;
  // It outlasts the conversation's view, since the store sends each piece only once.
  #draft = new Draft();
  #place = h("div");
  #tabs = h("div.tabs", { role: "tablist" });
  #more = h("button");
  #earlier = form("form.earlier", () => this.#loadEarlier(), this.#more);
  element = h("div", this.#tabs, this.#earlier, this.#place);

  constructor(task, sources) {
    const { log, history, isWorkflow } = sources;
    const tree = () => ({ element: taskTable(log.signal, { root_id: task.root_id }, () => empty("This tree is gone")) });
    this.log = log;
    this.history = history;
    this.makers = {
      Conversation: () => new Conversation(sources, this.#draft),
      Timeline: () => new Timeline(log),
      Events: () => new RawEvents(log),
      Tree: tree,
      Waves: () => new Waves(log),
    };
    const choose = (name) => {
      this.#show(name);
      remember({ tab: name !== "Conversation" && name.toLowerCase() });
      scrollTo(0, name === "Conversation" ? document.documentElement.scrollHeight : 0);
    };
    const tab = (name) => h("button", { role: "tab", onclick: () => choose(name) }, name);
    fill(this.#tabs, Object.keys(this.makers).map(tab));
    this.#tabs.lastChild.hidden = !isWorkflow;
    for (const recorded of log.events) this.#draft.add(recorded);
    const asked = [...this.#tabs.children].find((each) => !each.hidden && each.textContent.toLowerCase() === address().parameters.get("tab"));
    this.#show(asked?.textContent ?? "Conversation");
    const timer = setInterval(() => document.hidden || this.#views.get(this.#current).draw?.(), DRAW_MS);
    log.signal.addEventListener("abort", () => clearInterval(timer));
  }

  add(recorded) {
    this.#draft.add(recorded);
    for (const view of this.#views.values()) view.add?.(recorded);
  }

  liveText(piece) {
    this.#draft.write(piece);
  }

  showQueue() {
    this.#views.get("Conversation")?.showQueue();
  }

  #show(name) {
    if (!this.#views.has(name)) {
      const made = this.makers[name]();
      if (made.add) for (const recorded of this.log.events) made.add(recorded);
      this.#views.set(name, made);
      made.showQueue?.();
    }
    const view = this.#views.get(name);
    this.#current = name;
    view.draw?.();
    fill(this.#place, view.element);
    for (const tab of this.#tabs.children) tab.ariaSelected = String(tab.textContent === name);
    const inherits = name === "Conversation" && this.history.hasEarlier;
    this.#earlier.hidden = !(this.log.earlier || inherits) || ["Timeline", "Tree", "Waves"].includes(name);
    fill(this.#more, inherits ? "Load earlier (inherited)" : `Load earlier (${number(this.log.earlier)} more)`);
  }

  async #loadEarlier() {
    await (this.log.earlier ? this.log.loadThrough(this.log.earlier) : this.history.loadEarlier());
    const page = document.documentElement;
    const fromEnd = page.scrollHeight - page.scrollTop;
    for (const [name, view] of this.#views) if (view.add) this.#views.delete(name);
    this.#show(this.#current);
    page.scrollTop = page.scrollHeight - fromEnd;
  }
}
