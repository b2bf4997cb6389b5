// Everything that needs a person, across all tasks.

import { may } from "../core/caller.js";
import { fill, h } from "../core/dom.js";
import { empty, loading } from "../widgets/labels.js";
import { Deck } from "./deck.js";
import { dismissAll } from "./dismissing.js";
import { KINDS, sourceOf } from "./sources.js";

const FILTERS = { requests: "Approvals and questions", unknown: "Unknown outcomes", blocked: "Blocked", budgets: "Budgets", failures: "Failures" };

function filterLinks(chosen) {
  const link = ([name, label]) => h("a", { href: name ? `#/inbox?show=${name}` : "#/inbox", "aria-current": name === chosen && "true" }, label);
  return h("div.kinds", [["", "All"], ...Object.entries(FILTERS)].map(link));
}

export function inboxPage(signal, parameters) {
  const chosen = Object.hasOwn(FILTERS, parameters.get("show")) ? parameters.get("show") : "";
  const [tally, error, state] = [h("span.muted"), h("span.problem", { role: "alert" }), h("div", loading())];
  const nothing = chosen
    ? empty("Nothing of this kind", "There may be others under All.")
    : empty("Nothing needs you", "Approvals, questions and tasks in trouble appear here.");
  function onChange({ shown, open, more, isEmpty }) {
    fill(tally, shown > 0 && `${open}${more ? "+" : ""} open`);
    fill(state, !shown && isEmpty && nothing);
  }
  const report = (message) => error.textContent !== message && (fill(error, message).title = message);
  const sources = KINDS.filter(({ name }) => !chosen || name === chosen).map(sourceOf);
  const deck = new Deck(signal, sources, { onChange, report });
  // Every control is above the cards, so that one which joins at the end pushes nothing down.
  const toolbar = h("div.toolbar", h("h1", "Inbox"), h("span.grow", tally, " ", error), deck.moreButton, deck.clearButton);
  return h("div.inbox", toolbar, filterLinks(chosen), chosen === "failures" && may("write") && dismissAll(signal), state, deck.element);
}
