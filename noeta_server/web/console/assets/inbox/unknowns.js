// The card of a call that may or may not have had its effect.

import { get, post, taskPath } from "../core/api.js";
import { may } from "../core/caller.js";
import { h } from "../core/dom.js";
import { parse, pretty } from "../core/json.js";
import { badge, when } from "../widgets/labels.js";
import { Card, noteField } from "./card.js";
import { findPost, leadUp } from "./history.js";
import { verdictOf } from "./verdicts.js";

const RESULT = "What the step returned, as JSON, if it happened (optional)";

function readResult(text) {
  try {
    return text?.trim() ? parse(text) : undefined;
  } catch (error) {
    throw new Error(`The result is not valid JSON: ${error.message}`);
  }
}

export function unknownEntry({ task_id, seq, call_id, name, step }) {
  const key = `unknown.${task_id}.${seq}`;
  const resolve = (happened) => (fields) => {
    const found = { call_id, happened, note: fields.get("note"), result: happened ? readResult(fields.get("result")) : undefined };
    return { body: { kind: "resolved", ...found }, send: () => post(taskPath(task_id, "/resolve"), { ...found, keep_earlier: true }) };
  };
  async function build(signal, shownId) {
    const task = await get(taskPath(task_id), {}, signal);
    const lead = await leadUp(task, signal, call_id, seq);
    const started = lead.events.findLast(({ event }) => event.type === "ToolStarted" && event.call.id === call_id);
    const isResolution = ({ body }) => body.kind === "resolved" && body.call_id === call_id && body.seq === seq;
    const then = step ? "A retry runs it again only if it did not happen." : "What you record here does not reach the agent, so send it a message if it should know.";
    return new Card({
      key, task, lead, shownId,
      mark: badge("outcome unknown"),
      subject: name,
      times: when(lead.events.at(-1)?.at),
      content: [
        h("p", `This ${step ? "step" : "call"} was cut short. Check in the outside system whether it took effect. ${then}`),
        started && h("pre.arguments", pretty(started.event.call.input)),
        step && may("write") && h("input.note.mono", { name: "result", placeholder: RESULT, "aria-label": "Result" }),
        noteField("What you found (optional)"),
      ],
      choices: [
        { label: "It happened", prepare: resolve(true) },
        { label: "It did not happen", prepare: resolve(false) },
      ],
      firstWins: true,
      fate: async () => {
        const { item } = await findPost(task_id, seq, isResolution, signal);
        return item && verdictOf(item);
      },
    });
  }
  return { key, build };
}
