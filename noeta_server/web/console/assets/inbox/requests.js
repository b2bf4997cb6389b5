// The inbox's cards on the page of one task: its requests and remedies, and those of its descendants.

import { h } from "../core/dom.js";
import { problem } from "../widgets/forms.js";
import { Deck } from "./deck.js";
import { sourcesForTask } from "./sources.js";
import { holdStill } from "./steady.js";

export function requestList(signal, { task_id }) {
  const [error, report] = problem();
  const body = h("div.stack.task-cards", { hidden: true });
  const deck = new Deck(signal, sourcesForTask(task_id), { onChange: ({ shown }) => (body.hidden = !shown), report, shownId: task_id });
  body.append(h("div.actions", deck.moreButton, deck.clearButton), deck.element);
  holdStill(body, signal);
  return h("div", body, error);
}
