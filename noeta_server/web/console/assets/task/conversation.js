// A log as a conversation, with the reply that is being written.

import { blocks, diff, download } from "../content/blocks.js";
import { add, fill, h } from "../core/dom.js";
import { clip, clock, date, duration } from "../core/format.js";
import { parse, pretty, stringify } from "../core/json.js";
import { forkButton } from "../tasks/starting.js";
import { badge } from "../widgets/labels.js";
import { eventNote, itemNote } from "./notes.js";

function outcome({ result, meta }) {
  if (meta?.outcome === "unknown") return "outcome unknown";
  if (meta?.outcome === "not_started") return "not run";
  return result.is_error ? "error" : "done";
}

// A typed answer is the JSON of its reply, written afresh.
function saysTheSame(one, other) {
  try {
    return one.trim() === other.trim() || stringify(parse(one)) === stringify(parse(other));
  } catch {
    return false;
  }
}

export class Conversation {
  #entries = h("div.entries");
  #thinking = h("div.prose.muted");
  #text = h("div.prose");
  #draft = h("div.entry.assistant.draft", { hidden: true }, h("div.who", "writing"), h("div.body", this.#thinking, this.#text));
  #calls = new Map();
  #live = { seq: 0 };
  #lastReply = "";
  element = h("div.conversation", this.#entries, this.#draft);

  constructor(log) {
    this.id = log.id;
  }

  add(recorded) {
    const { event, seq } = recorded;
    // A reply, a retry or the end of the turn takes the place of its draft.
    if (event.type !== "InputTaken" && event.kind !== "notice" && seq > this.#live.seq) this.#restartDraft(seq);
    if (event.type === "InputTaken") for (const item of event.items) this.#item(recorded, item);
    else if (event.type === "ModelReplied") this.#reply(recorded, event.response.message.content ?? []);
    else if (event.type === "ToolStarted") this.#started(recorded, event.call);
    else if (event.type === "ToolFinished") this.#finished(recorded, event);
    else {
      const said = event.extension === "core" ? (event.data?.partial ?? event.data?.answer) : event.answer;
      if (said && !saysTheSame(said, this.#lastReply)) {
        this.#lastReply = said;
        this.#entry(recorded, "assistant", "agent", blocks(said));
      }
      const failed = event.error || event.kind === "turn_failed" || (event.kind === "step_finished" && event.data.error);
      this.#entry(recorded, failed ? "note.failed" : "note", "", eventNote(event));
    }
  }

  liveText({ seq, offset = 0, text = "", thinking }) {
    if (seq < this.#live.seq) return;
    if (seq > this.#live.seq) this.#restartDraft(seq);
    const part = thinking ? "thinking" : "text";
    const points = [...text];
    const held = this.#live[part];
    add(thinking ? this.#thinking : this.#text, offset > held && "… ", points.slice(Math.max(0, held - offset)).join(""));
    this.#live[part] = Math.max(held, offset + points.length);
    this.#draft.hidden = false;
  }

  #restartDraft(seq) {
    this.#live = { seq, text: 0, thinking: 0 };
    this.#draft.hidden = true;
    fill(this.#text);
    fill(this.#thinking);
  }

  #step({ seq, at }) {
    return [h("time", { title: date(at) }, clock(at)), forkButton(this.id, seq)];
  }

  #entry(recorded, kind, who, body) {
    if (![body].flat().some(Boolean)) return undefined;
    const step = h("div.step", this.#step(recorded));
    this.#entries.append(h(`div.entry.${kind}`, h("div.who", who), h("div.body", body), step));
    return step;
  }

  #item(recorded, item) {
    const { kind, message, when } = item.body;
    if (kind === "message") this.#lastReply = "";
    if (kind !== "message") this.#entry(recorded, "note", "", itemNote(item));
    else this.#entry(recorded, "user", [item.by || message.origin || "user", when === "now" && " steers"], blocks(message.content));
  }

  #reply(recorded, content) {
    this.#lastReply = content.map((block) => (block.type === "text" ? block.text : "")).join("");
    this.#entry(recorded, "assistant", "agent", blocks(content));
    for (const block of content) if (block.type === "tool_use") this.#describe(this.#call(recorded, block.id), block);
  }

  #call(recorded, id) {
    if (!this.#calls.has(id)) {
      const call = { title: h("span.grow.mono", id), state: h("span", badge("requested")), input: h("pre.arguments") };
      call.box = h("details.card.call", h("summary", call.title, call.state), call.input);
      call.step = this.#entry(recorded, "tool", "tool", call.box);
      this.#calls.set(id, call);
    }
    return this.#calls.get(id);
  }

  #describe(call, { name, input, invalid_input }) {
    fill(call.title, h("strong", name), " ", h("span.muted", clip(invalid_input ?? stringify(input), 200)));
    fill(call.input, invalid_input ?? pretty(input));
  }

  #started(recorded, use) {
    const call = this.#call(recorded, use.id);
    // A plugin may have rewritten the call since the model asked for it.
    this.#describe(call, use);
    call.startedAt = recorded.at;
    fill(call.state, badge("running"));
  }

  #finished(recorded, event) {
    const { result, meta } = event;
    const call = this.#call(recorded, result.call_id);
    const state = outcome(event);
    const changes = typeof meta?.diff === "string" && meta.diff && diff(meta.diff);
    fill(call.state, call.startedAt && h("span.muted", duration(recorded.at - call.startedAt), " "), badge(state));
    fill(call.step, this.#step(recorded));
    add(call.box, h("div.result", blocks(result.content, "pre"), changes, result.blob_id && download(result.blob_id)));
    if (changes || state !== "done") call.box.open = true;
    this.#calls.delete(result.call_id);
  }
}
