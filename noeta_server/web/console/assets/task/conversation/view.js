// A log as a conversation: what it inherits, its own entries, the reply that is being written, and what is queued.

import { blocks, reply, thinking } from "../../content/blocks.js";
import { may } from "../../core/caller.js";
import { fill, h, sync } from "../../core/dom.js";
import { clock, date } from "../../core/format.js";
import { parse, stringify } from "../../core/json.js";
import { forkButton } from "../../tasks/starting.js";
import { badge, taskLink } from "../../widgets/labels.js";
import { Turn } from "../turn.js";
import { eventNote, isFailure, itemNote } from "./notes.js";
import { RunCalls } from "./run-calls.js";
import { ToolCalls } from "./tool-calls.js";

// A longer name does not fit in the margin, and goes above its message.
const MARGIN_CHARS = 7;

const time = (at) => h("time", { title: date(at) }, clock(at));
const sender = ({ by, body }) => `${by || body.message.origin || "user"}${body.when === "now" ? " steers" : ""}`;
const textOf = (value) => (typeof value === "string" ? value : "");

function entry(kind, who, body, step) {
  const element = h(`div.entry.${kind}`, h("div.who", who), h("div.body", body), h("div.step", step));
  element.classList.toggle("long-name", who.length > MARGIN_CHARS);
  return element;
}

// A typed answer is the JSON of its reply, written afresh.
function saysTheSame(one, other) {
  try {
    return one.trim() === other.trim() || stringify(parse(one)) === stringify(parse(other));
  } catch {
    return false;
  }
}

// The text that an event holds in place of a reply.
function saidIn({ type, extension, kind, data, answer }) {
  if (extension !== "core") return type === "TaskEnded" ? { answer } : {};
  return kind === "notice" ? (data.kind === "cut_short" && data.data) || {} : data ?? {};
}

export class Conversation {
  #inherited = h("div");
  #queue = h("div.queue");
  #turn = new Turn();
  #toolCalls = new ToolCalls((recorded, card) => this.#place(recorded, card, "tool"));
  #runCalls = new RunCalls((recorded, card) => this.#place(recorded, card, "step"));
  #steps = new WeakMap();
  // The log that is being read, and where its entries go.
  #id;
  #entries;
  #lastReply = "";
  // Why the last turn failed, which the task's end need not repeat.
  #turnError;
  #continues = false;
  #messageUnread = false;
  #ended = false;
  element = h("div.conversation", this.#inherited);

  constructor({ log, history, unread, isWorkflow }, draft) {
    this.unread = unread;
    this.isWorkflow = isWorkflow;
    for (const source of history.logs) {
      const section = h("section.inherited", h("h2", "Inherited from ", taskLink(source.id)));
      this.#inherited.append(section);
      [this.#id, this.#entries] = [source.id, section];
      for (const recorded of source.events) this.#read(recorded);
    }
    [this.#id, this.#entries] = [log.id, h("div.entries")];
    this.element.append(this.#entries, draft.element, this.#queue);
  }

  add(recorded) {
    this.#read(recorded);
    this.#ended = recorded.event.type === "TaskEnded";
    if (["InputTaken", "Waiting", "TaskEnded"].includes(recorded.event.type)) this.showQueue();
  }

  showQueue() {
    const shown = ({ body }) => body.kind === "message" || body.kind === "resolved" || (!this.#ended && ["cancel", "external"].includes(body.kind));
    const items = [...this.#turn.queued, ...this.unread.items.filter(shown)];
    sync(this.#queue, items, (item) => `${item.seq} ${this.#ended}`, (item) => this.#queued(item));
  }

  #queued(item) {
    const { kind, message } = item.body;
    const state = badge(this.#ended ? "never read" : "queued");
    if (kind === "message") return entry("user.queued", sender(item), blocks(message.content), state);
    // A resolution holds at once, and stays in the inbox for good if the task has ended.
    if (kind === "resolved") this.#tellCalls(item);
    return entry("note", "", itemNote(item, { isWorkflow: this.isWorkflow, inTurn: true }), kind === "resolved" ? time(item.at) : state);
  }

  #read(recorded) {
    const { event } = recorded;
    const wasInTurn = this.#turn.open;
    const messages = this.#turn.add(recorded);
    if (event.type === "InputTaken") this.#items(recorded, messages, wasInTurn);
    else {
      if (event.type === "ModelReplied") this.#reply(recorded, event.response.message.content ?? []);
      else this.#other(recorded);
      this.#toolCalls.add(recorded);
      this.#runCalls.add(recorded);
      for (const item of messages) this.#message(recorded, item);
    }
  }

  #step({ seq, at }) {
    return [time(at), may("write") && forkButton(this.#id, seq)];
  }

  #entry(recorded, kind, who, body) {
    if (![body].flat().some(Boolean)) return undefined;
    return this.#entries.appendChild(entry(kind, who, body, this.#step(recorded)));
  }

  #place(recorded, card, who) {
    if (this.#steps.has(card)) fill(this.#steps.get(card), this.#step(recorded));
    else this.#steps.set(card, this.#entry(recorded, "tool", who, card.element).lastChild);
  }

  #tellCalls(item) {
    this.#toolCalls.take(item);
    this.#runCalls.take(item);
  }

  #items(recorded, messages, inTurn) {
    // A run has no turns, so nothing in its log waits for one.
    const joining = new Set([...messages, ...(this.isWorkflow ? this.#turn.queued.splice(0) : [])].map((item) => item.seq));
    for (const item of recorded.event.items) {
      if (joining.has(item.seq)) this.#message(recorded, item);
      inTurn ||= joining.has(item.seq);
      this.#tellCalls(item);
      // A wave's card and tab account for the tasks that went well.
      if (this.isWorkflow && item.body.kind === "child_ended" && item.body.status === "done") continue;
      this.#entry(recorded, "note", "", itemNote(item, { isWorkflow: this.isWorkflow, inTurn }));
    }
  }

  #message(recorded, item) {
    this.#lastReply = "";
    this.#entry(recorded, "user", sender(item), blocks(item.body.message.content));
  }

  #reply(recorded, content) {
    const text = content.map((block) => (block.type === "text" ? block.text : "")).join("");
    // The answer to a reply that was cut off and went on is all of its pieces.
    this.#lastReply = (this.#continues ? this.#lastReply : "") + text;
    this.#continues = false;
    this.#entry(recorded, "assistant", "agent", blocks(content, reply));
  }

  #other(recorded) {
    const { event } = recorded;
    const said = saidIn(event);
    const text = textOf(said.partial ?? said.answer);
    const isNew = text && ("partial" in said || !saysTheSame(text, this.#lastReply));
    if (event.type === "TaskCreated") this.#messageUnread = false;
    else if (event.kind === "continue" && event.extension === "core") this.#continues = !event.data?.reason;
    else if (event.kind === "notice" && event.data?.kind === "message_unread") this.#messageUnread = true;
    else if (event.kind === "turn_failed") this.#turnError = `${event.data?.reason}: ${event.data?.detail}`;

    if (text && this.#messageUnread) this.#entry(recorded, "note", "", h("details", h("summary", "The result for the original input"), reply(text)));
    else if (text && this.isWorkflow) this.#entry(recorded, "assistant", "result", reply(text));
    else this.#entry(recorded, "assistant", "agent", [thinking(textOf(said.thinking)), isNew && reply(text)]);
    if (isNew) this.#lastReply = text;
    this.#entry(recorded, isFailure(event) ? "note.failed" : "note", "", eventNote(event, { turnError: this.#turnError }));
  }
}
