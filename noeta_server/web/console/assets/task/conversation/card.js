// One call, of a tool or by a workflow, as a card that keeps its own state.

import { add, fill, h } from "../../core/dom.js";
import { clip, duration } from "../../core/format.js";
import { badge } from "../../widgets/labels.js";

const NEEDS_A_LOOK = ["error", "outcome unknown", "fell short"];
const INTERRUPTED = ["running", "to be tried again"];
const DECISIONS = { allow: "approved", edit: "approved with changes", deny: "denied" };

export const decisionOf = (answer) => DECISIONS[answer.decision] ?? "answered";

export class Card {
  #title = h("span.grow.mono");
  #state = h("span.state");
  #input = h("div.input");
  #result = h("div.result");
  #startedAt;
  #took;
  #tries = 0;
  #label;
  // It was under way where a fork left its source's log.
  #inherited = false;
  finished = false;
  element = h("details.card.call", h("summary", this.#title, this.#state), this.#input, this.#result);

  describe(name, gist = "", input = undefined) {
    fill(this.#title, h("strong", name), " ", h("span.muted", clip(gist, 200)));
    fill(this.#input, input);
    return this;
  }

  set(state) {
    this.#label = state;
    const notes = [this.#tries > 1 && `${this.#tries} tries`, this.#took].filter(Boolean).join(", ");
    fill(this.#state, notes && h("span.muted", notes, " "), badge(state));
  }

  start(at, state = "running") {
    // A call that goes on after waiting for a person or a child is still on the same try.
    if (!this.#tries || INTERRUPTED.includes(this.#label)) this.#tries++;
    this.#startedAt ??= at;
    this.#took = undefined;
    this.finished = false;
    this.set(state);
  }

  finish(at, state, ...result) {
    // A workflow's call may finish again in a fork, with no second start.
    this.#took = this.#startedAt && duration(at - this.#startedAt);
    this.#startedAt = undefined;
    this.finished = true;
    this.set(state);
    add(this.#result, result);
    if (NEEDS_A_LOOK.includes(state)) this.element.open = true;
  }

  // The time between a source's last step and its fork's first is nobody's.
  inherit() {
    this.#startedAt = undefined;
    this.#inherited = !this.finished && this.#tries > 0;
  }

  // A fork that starts the call again gets a card among its own entries.
  closeIfInherited(at) {
    if (this.#inherited && !this.finished) this.finish(at, "not finished");
  }

  resolve({ happened }) {
    this.set({ true: "checked: it happened", false: "checked: it did not happen" }[happened] ?? "checked");
  }
}
