// A live list of cards in which none ever moves: new ones join at the end, and decided ones stay until they are cleared.
// It has no pages, since the cards of a page would shift as earlier ones were decided.

import { h } from "../core/dom.js";
import { poll } from "../core/polling.js";

// How many open cards of each source are shown at first, and added by "Show more".
const BATCH = 20;
const LEAST_GAP_MS = 500;

export class Deck {
  element = h("div.stack.cards");
  clearButton = h("button", { disabled: true, onclick: () => this.#clear() }, "Clear decided");
  moreButton = h("button", { disabled: true, onclick: () => this.#showMore() }, "Show more");
  #most = BATCH;
  #cards = [];
  // A list that was read before a card was decided still has it, and must not bring it back.
  #seen = new Set();
  // The cards whose keys may rightly come back, once a list has been read after they were decided.
  #recurring = new Set();
  #isEmpty = false;
  #onChange;

  // `onChange` is told how many cards are `shown` and `open`, whether there are `more`, and whether nothing is left.
  // `shownId` is the task whose page this is, if any.
  constructor(signal, sources, { onChange, report, shownId }) {
    this.#onChange = onChange;
    this.element.addEventListener("settled", () => this.#announce());
    poll(signal, () => this.#refresh(sources, signal, shownId), report, LEAST_GAP_MS);
  }

  get #open() {
    return this.#cards.filter(({ card }) => !card.settled);
  }

  async #refresh(sources, signal, shownId) {
    this.#forgetRecurring();
    const lists = await Promise.all(sources.map((source) => source(this.#most, signal)));
    const listed = new Set(lists.flatMap(({ entries }) => entries.map(({ key }) => key)));
    const checks = await Promise.allSettled(this.#open.filter(({ key }) => !listed.has(key)).map(({ card }) => card.check()));
    const edited = this.#cards.filter(({ card }) => card.awaitsJudgement);
    checks.push(...(await Promise.allSettled(edited.map(({ card, source }) => card.checkEdit((entry) => this.#show({ ...entry, source }, signal, shownId))))));

    const fresh = lists.map(({ entries }) => [...new Map(entries.map((entry) => [entry.key, entry])).values()].filter(({ key }) => !this.#seen.has(key)));
    const room = (source) => Math.max(0, this.#most - this.#open.filter((held) => held.source === source).length);
    const taken = fresh.flatMap((entries, source) => entries.slice(0, room(source)).map((entry) => ({ ...entry, source })));
    // A card is shown only once it has all its content, so that it never grows afterwards.
    const builds = await Promise.allSettled(taken.map(async (entry) => ({ ...entry, card: await entry.build(signal, shownId) })));
    for (const { value } of builds) if (value) this.#add(value);

    this.moreButton.disabled = !lists.some(({ more }) => more) && taken.length === fresh.flat().length;
    this.#isEmpty = !listed.size && this.moreButton.disabled;
    this.#announce();
    const failure = [...checks, ...builds].find(({ status }) => status === "rejected");
    if (failure) throw failure.reason;
  }

  // A request that is asked again is the newest, so in a long queue it would not be among those shown.
  async #show(entry, signal, shownId) {
    if (!this.#seen.has(entry.key)) this.#add({ ...entry, card: await entry.build(signal, shownId) });
    return this.#cards.find(({ key }) => key === entry.key)?.card;
  }

  #add(held) {
    this.#seen.add(held.key);
    this.#cards.push(held);
    this.element.append(held.card.element);
    if (held.recurs) this.#recurring.add(held);
  }

  #forgetRecurring() {
    for (const held of this.#recurring) {
      if (!held.card.settled) continue;
      this.#recurring.delete(held);
      this.#seen.delete(held.key);
    }
  }

  #clear() {
    for (const { card } of this.#cards) if (card.settled) card.element.remove();
    this.#cards = this.#open;
    this.#announce();
  }

  #showMore() {
    this.#most += BATCH;
    dispatchEvent(new Event("changed"));
  }

  #announce() {
    const [shown, open] = [this.#cards.length, this.#open.length];
    this.clearButton.disabled = shown === open;
    this.#onChange({ shown, open, more: !this.moreButton.disabled, isEmpty: this.#isEmpty && !open });
  }
}
