// A workflow's steps, sleeps, signals, approvals and waves. Any number of them may be open at once.

import { exact } from "../../content/blocks.js";
import { download } from "../../content/files.js";
import { plain } from "../../content/text.js";
import { h } from "../../core/dom.js";
import { duration, number } from "../../core/format.js";
import { pretty } from "../../core/json.js";
import { waitLabel } from "../../widgets/labels.js";
import { Card, decisionOf } from "./card.js";

// For each record that opens a call: its name, its gist, its state and what else there is to show.
const OPENINGS = {
  step_started: (data) => [data.name, data.function === data.name ? "" : data.function, data.reused ? "reused" : "running"],
  sleep_started: (data) => ["Sleep", duration(+(data.seconds ?? 0)), "sleeping"],
  signal_awaited: (data) => ["Signal", data.name, "waiting"],
  approval_asked: ({ prompt, input }) => ["Approval", prompt, waitLabel("approval"), [plain(prompt), input != null && plain(pretty(input), "pre.arguments")]],
  wave_planned: ({ name, size = 0 }) => [`Wave ${name}`, size === 1 ? "1 task" : `${number(size)} tasks`, "running"],
};

function stepResult({ unknown, error, blob_id, result }) {
  if (unknown || error) return [unknown ? "outcome unknown" : "error", exact(error)];
  return ["done", blob_id ? download(blob_id) : exact(pretty(result))];
}

function waveResult({ coverage: { planned, done, failed, cancelled } = {}, shortfall }) {
  const counts = h("p", `${number(done)} of ${number(planned)} done`, failed && `, ${number(failed)} failed`, cancelled && `, ${number(cancelled)} cancelled`);
  return [shortfall ? "fell short" : failed ? `${number(failed)} failed` : "done", counts, shortfall && plain(shortfall)];
}

// For each record that closes one: its state, and its result.
const CLOSINGS = {
  step_finished: stepResult,
  sleep_ended: () => ["done"],
  signal_taken: (data) => [data.timed_out ? "timed out" : "received"],
  wave_settled: waveResult,
};

export class RunCalls {
  // By the call's number. The records of older logs have none, and belong to the newest call.
  #cards = new Map();
  #approvals = new Map();

  // `place` is as for ToolCalls.
  constructor(place) {
    this.place = place;
  }

  add(recorded) {
    const { type, extension, kind, data } = recorded.event;
    if (type === "TaskCreated") for (const card of this.#cards.values()) card.inherit();
    else if (type === "TaskEnded") for (const card of this.#cards.values()) card.finished || card.set("not finished");
    else if (extension === "core" && kind === "retry") this.#cards.get(+data.call_id)?.set("to be tried again");
    else if (extension !== "workflow") return;
    else if (kind in OPENINGS && !data.offset) this.#open(recorded, kind, data);
    else if (kind in CLOSINGS) this.#close(recorded, kind, data);
    else if (kind === "stream_invalidated") for (const call of data.calls ?? []) this.#cards.get(call)?.finish(recorded.at, "set aside");
  }

  take({ body, at }) {
    if (body.kind === "answer") this.#approvals.get(body.request_id)?.finish(at, decisionOf(body));
    else if (body.kind === "resolved") this.#cards.get(+body.call_id)?.resolve(body);
  }

  #open(recorded, kind, data) {
    const [name, gist, state, input] = OPENINGS[kind](data);
    const earlier = data.attempt > 1 && this.#cards.get(data.call ?? 0);
    if (earlier) earlier.closeIfInherited(recorded.at);
    // A retry that runs a failed step again leaves the failure on its own card.
    const card = earlier && !earlier.finished ? earlier : new Card();
    card.describe(name, gist, input).start(recorded.at, state);
    if (kind === "approval_asked") this.#approvals.set(data.request_id, card);
    this.#cards.set(data.call ?? 0, card);
    this.place(recorded, card);
  }

  #close(recorded, kind, data) {
    const call = data.call ?? 0;
    if (!this.#cards.has(call)) this.#cards.set(call, new Card().describe(data.name ?? `Call ${call}`, "began earlier"));
    const card = this.#cards.get(call);
    const [state, ...result] = CLOSINGS[kind](data);
    card.finish(recorded.at, state, !(data.inherited && card.finished) && result);
    this.place(recorded, card);
  }
}
