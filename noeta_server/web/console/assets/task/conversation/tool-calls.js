// An agent's tool calls, each from the model's request to its result.

import { blocks, diff, exact } from "../../content/blocks.js";
import { download } from "../../content/files.js";
import { plain } from "../../content/text.js";
import { pretty, stringify } from "../../core/json.js";
import { waitLabel } from "../../widgets/labels.js";
import { Card, decisionOf } from "./card.js";

// A call's later requests add "#2", "#3" and so on to its id.
const callIdOf = (requestId) => requestId.split("#")[0];

function outcome({ result, meta }, denied) {
  if (meta?.outcome === "unknown") return "outcome unknown";
  if (denied) return "denied";
  if (meta?.outcome === "not_started") return "not run";
  return result.is_error ? "error" : "done";
}

export class ToolCalls {
  #cards = new Map();
  #denied = new Set();

  // `place(recorded, card)` puts a card in the conversation, or moves its fork button to this event.
  constructor(place) {
    this.place = place;
  }

  add(recorded) {
    const { event } = recorded;
    if (event.type === "TaskCreated") for (const card of this.#cards.values()) card.inherit();
    else if (event.type === "ModelReplied") {
      for (const block of event.response.message.content ?? []) if (block.type === "tool_use") this.#describe(recorded, block).set("requested");
    } else if (event.type === "ToolStarted") {
      // A plugin or a reviewer may have changed the call since the model asked for it.
      this.#describe(recorded, event.call).start(recorded.at);
    } else if (event.type === "ToolFinished") this.#finish(recorded);
    else if (event.type === "Waiting" && event.on === "approval") for (const id of event.ids ?? []) this.#open(callIdOf(id))?.set(waitLabel("approval"));
    else if (event.extension === "core" && event.kind === "parked") this.#open(event.data.call_id)?.set(waitLabel(event.data.on));
    else if (event.extension === "core" && event.kind === "retry") this.#open(event.data.call_id)?.set("to be tried again");
  }

  take({ body }) {
    if (body.kind === "resolved") this.#cards.get(body.call_id)?.resolve(body);
    const card = body.kind === "answer" && this.#open(callIdOf(body.request_id));
    if (!card) return;
    card.set(decisionOf(body));
    if (body.decision === "deny") this.#denied.add(card);
  }

  #open(id) {
    const card = this.#cards.get(id);
    return card?.finished ? undefined : card;
  }

  // Some models use the same id in every reply.
  #card(recorded, id) {
    if (!this.#open(id)) {
      this.#cards.set(id, new Card().describe(id));
      this.place(recorded, this.#cards.get(id));
    }
    return this.#cards.get(id);
  }

  #describe(recorded, { id, name, input, invalid_input }) {
    return this.#card(recorded, id).describe(name, invalid_input ?? stringify(input), plain(invalid_input ?? pretty(input), "pre.arguments"));
  }

  #finish(recorded) {
    const { result, meta } = recorded.event;
    const card = this.#card(recorded, result.call_id);
    const changes = typeof meta?.diff === "string" && meta.diff && diff(meta.diff);
    card.finish(recorded.at, outcome(recorded.event, this.#denied.has(card)), blocks(result.content, exact), changes, result.blob_id && download(result.blob_id));
    if (changes || [result.content].flat().some((block) => block?.type === "image")) card.element.open = true;
    this.place(recorded, card);
  }
}
