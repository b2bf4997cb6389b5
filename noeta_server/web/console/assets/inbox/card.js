// One thing that needs a person. A card keeps its size when it is decided, so that nothing below it moves.

import { postToInbox, Refused } from "../core/api.js";
import { caller, may } from "../core/caller.js";
import { fill, h } from "../core/dom.js";
import { now } from "../core/format.js";
import { keepDraft } from "../widgets/drafts.js";
import { confirmation, form } from "../widgets/forms.js";
import { taskHref, taskLink } from "../widgets/labels.js";
import { slidUnderPointer } from "./steady.js";
import { verdictOf, withoutAnyone } from "./verdicts.js";

// The refusals that may mean that someone else was first.
const TOO_LATE = ["ALREADY_ANSWERED", "REQUEST_CLOSED", "TASK_ENDED", "TASK_NOT_FOUND", "NOT_BLOCKED", "NOT_RETRYABLE"];

function context(task, { asked, said, problem }) {
  const labels = Object.entries(task.labels ?? {}).map(([key, value]) => h("span.badge", `${key}=${value}`));
  // A title is the start of the first message, so it adds nothing if that message is shown.
  const began = asked?.startsWith(task.title?.replace(/…$/, "")) ? "" : task.title;
  const rows = [
    ["Labels", labels.length > 0 && h("div.actions", labels)],
    ["Began with", began],
    ["Part of", task.parent_id && taskLink(task.root_id)],
    // A child's message is written by its parent's model or code.
    [task.parent_id ? "Message" : "User", asked],
    ["Model", said],
    ["Log", problem],
  ].filter(([, value]) => value);
  return rows.length > 0 && h("dl.context", rows.map(([name, value]) => [h("dt", name), h("dd.prose", value)]));
}

export const noteField = (placeholder) => may("write") && h("input.note", { name: "note", placeholder, "aria-label": "Note", autocomplete: "off" });

// A choice that posts one item to a task's inbox.
export const posting = (id, body) => ({ body, send: () => postToInbox(id, body) });

export const endTask = (id) => ({
  label: "End task",
  style: "danger",
  ask: ["End this task?", "End the task", "It ends for good, and so do its descendants. You can still fork it."],
  prepare: () => posting(id, { kind: "cancel" }),
});

export class Card {
  settled = false;
  // It was approved with changes, which the tool may yet refuse.
  awaitsJudgement = false;
  #deciding = false;
  #verdict = h("div.verdict", { role: "status" });
  #options;
  #forgetDraft;

  // `choices` become buttons. Each has a `label`, perhaps a `style`, a `title` and what to `ask` first, and
  // `prepare(fields)`, which gives the inbox item's `body` and the function to `send` it.
  // `fate(refused)` gives the verdict, or nothing while the card is still open.
  // `judgement()` says whether an edit was `refused`, with the `entry` that asks again, or nothing while that is unknown.
  // `firstWins` says that the store itself refuses every decision but the first.
  constructor(options) {
    const { key, mark, subject, times, task, lead, shownId, content, choices, extras } = (this.#options = options);
    const button = ({ label, style = "", title }, value) => h(`button.${style}`, { value, title }, label);
    const actions = may("write") ? [choices.map(button), extras] : h("span.muted", "Your role can read this, but not decide it.");
    const footer = h("footer", h("div.actions", actions), this.#verdict);
    this.element = form(
      "form.card.request.item",
      (fields, place) => this.#choose(choices[place], fields),
      h("header", mark, h("strong", subject), h("span.source.muted", task.agent, " · ", taskLink(task.id)), h("span.times.muted", times)),
      // A task's own page already shows its conversation.
      task.id !== shownId && context(task, lead),
      content,
      footer,
    );
    this.element.tabIndex = -1;
    this.#forgetDraft = keepDraft(this.element, key);
    if (!may("write")) this.#lock();
    this.element.addEventListener("input", () => this.#complain(""));
    // An error hangs over the next card, so it goes once the reviewer turns to another.
    this.element.addEventListener("focusout", ({ relatedTarget }) => relatedTarget && !this.element.contains(relatedTarget) && this.#complain(""));
    this.element.addEventListener("keydown", (event) => event.key === "Enter" && event.target.matches("[type=checkbox], [type=radio]") && event.preventDefault());
    footer.addEventListener("click", (event) => {
      if (!event.target.matches("button[value]") || !slidUnderPointer(event, event.target)) return;
      event.preventDefault();
      this.#complain("Nothing was sent, because this card moved under the pointer. Read it, and point at the button again.");
    });
  }

  // Called while the card is missing from its list.
  async check() {
    const verdict = !this.#deciding && (await this.#fate(false));
    if (verdict && !this.#deciding && !this.settled) this.#settle(verdict);
  }

  // `show(entry)` gives the card of an entry, which it adds to the list if need be.
  async checkEdit(show) {
    const judgement = await this.#options.judgement().catch((error) => (error.reason === "TASK_NOT_FOUND" ? {} : Promise.reject(error)));
    if (!judgement) return;
    const again = judgement.entry && (await show(judgement.entry));
    this.awaitsJudgement = false;
    if (!judgement.refused) return;
    this.element.dataset.decided = "lost";
    const onward = again && h("button", { type: "button", onclick: () => again.element.focus() }, "Go to the new card");
    fill(this.#verdict, h("p", "The changes were refused, so the call did not run with them."), onward);
  }

  #complain(message) {
    fill(this.element.querySelector(":scope > .problem"), message);
  }

  async #fate(refused) {
    try {
      return await this.#options.fate(refused);
    } catch (error) {
      if (error.reason === "TASK_NOT_FOUND") return withoutAnyone("Withdrawn: the task was deleted");
      throw error;
    }
  }

  async #choose({ prepare, ask }, fields) {
    const decision = prepare(fields);
    if (ask) confirmation(...ask, () => this.#decide(decision));
    else await this.#decide(decision);
  }

  async #decide(decision) {
    this.#deciding = true;
    try {
      this.#settle(await this.#send(decision));
    } finally {
      this.#deciding = false;
    }
  }

  async #send({ body, send }) {
    const { firstWins, isQuestion } = this.#options;
    const earlier = !firstWins && (await this.#fate(false));
    if (earlier) return { ...earlier, lost: true };
    let accepted;
    try {
      accepted = await send();
    } catch (error) {
      const winner = error instanceof Refused && TOO_LATE.includes(error.reason) && (await this.#fate(true));
      if (winner) return { ...winner, lost: true };
      throw error;
    }
    // The store takes the same decision twice without complaint, but logs only the first name.
    const first = accepted.repeat && (await this.#fate(true));
    if (first) return { ...first, lost: first.by !== caller.name };
    return { ...verdictOf({ body, by: caller.name, at: now() }, isQuestion), next: body.kind === "retry" && accepted.task_id };
  }

  // A field that has the focus keeps it, and its words stay in sight.
  #lock() {
    for (const control of this.element.elements) {
      if (control.matches("textarea, input:not([type=checkbox], [type=radio])")) control.readOnly = true;
      else control.disabled = true;
    }
  }

  #settle({ words, tone, lost, next, isEdit }) {
    this.settled = true;
    this.awaitsJudgement = isEdit;
    if (this.element.contains(document.activeElement) && document.activeElement.matches("button")) this.element.focus({ preventScroll: true });
    this.#lock();
    this.#forgetDraft();
    this.#complain("");
    this.element.dataset.decided = lost ? "lost" : tone;
    const onward = next && next !== this.#options.task.id && [" · ", h("a", { href: taskHref(next) }, "Open the retry")];
    fill(this.#verdict, h("p", lost && h("strong", "Your decision did not count. "), words, onward));
    this.element.dispatchEvent(new Event("settled", { bubbles: true }));
  }
}
