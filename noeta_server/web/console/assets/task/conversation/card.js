// One call, of a tool or by a workflow, as a card that keeps its own state.

import { add, fill, h } from "../../core/dom.js";
import { clip, duration } from "../../core/format.js";
import { badge } from "../../widgets/labels.js";

const NEEDS_A_LOOK = ["error", "outcome unknown", "fell short"];
const DECISIONS = { allow: "approved", edit: "approved with changes", deny: "denied" };

export const decisionOf = (answer) => DECISIONS[answer.decision] ?? "answered";

export class Card {
  #title = h("span.grow.mono");
  #state = h("span.state");
  #input = h("div.input");
  #result = h("div.result");
  #startedAt;
  #took;
  finished = false;
  element = h("details.card.call", h("summary", this.#title, this.#state), this.#input, this.#result);

  describe(name, gist = "", input = undefined) {
    fill(this.#title, h("strong", name), " ", h("span.muted", clip(gist, 200)));
    fill(this.#input, input);
    return this;
  }

  set(state) {
    fill(this.#state, this.#took && h("span.muted", this.#took, " "), badge(state));
  }

  start(at, state = "running") {
    this.#startedAt ??= at;
    this.#took = undefined;
    this.finished = false;
    this.set(state);
  }

  finish(at, state, ...result) {
    // A workflow's call may finish again in a fork, and the time between the two is nobody's.
    this.#took = this.#startedAt && duration(at - this.#startedAt);
    this.#startedAt = undefined;
    this.finished = true;
    this.set(state);
    add(this.#result, result);
    if (NEEDS_A_LOOK.includes(state)) this.element.open = true;
  }

  resolve({ happened }) {
    this.set({ true: "checked: it happened", false: "checked: it did not happen" }[happened] ?? "checked");
  }
}
