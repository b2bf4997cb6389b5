// Where a task's time went: its model calls, tool calls and waits on one axis.

import { fill, h } from "../core/dom.js";
import { duration, now } from "../core/format.js";
import { empty, waitLabel } from "../widgets/labels.js";

const KINDS = { model: "Model", tool: "Tools", wait: "Waiting", queue: "Queued" };

function spansOf(events) {
  const spans = [];
  const open = new Map();
  const end = (key, at) => {
    if (open.has(key)) open.get(key).end = at;
    open.delete(key);
  };
  const begin = (key, kind, label, start) => {
    end(key, start);
    spans.push({ kind, label, start });
    open.set(key, spans.at(-1));
  };
  for (const { at, event } of events) {
    const { type, kind } = event;
    end("wait", at);
    if (type === "TaskCreated") begin("wait", "queue", "waiting for a runner", at);
    else if (type === "ModelCalled") begin("model", "model", event.model, at);
    else if (type === "ModelReplied") end("model", at);
    else if (kind === "retry") begin("model", "model", "retry, with its delay", at);
    else if (type === "ToolStarted") begin(`call ${event.call.id}`, "tool", event.call.name, at);
    else if (type === "ToolFinished") end(`call ${event.result.call_id}`, at);
    else if (kind === "step_started") begin("step", "tool", event.data.name, at);
    else if (kind === "step_finished") end("step", at);
    else if (type === "Waiting" || type === "TaskEnded") {
      for (const key of [...open.keys()]) end(key, at);
      if (type === "Waiting") begin("wait", "wait", waitLabel(event.on), at);
    }
  }
  // Waiting for a next message that may never come would dwarf everything else.
  if (events.at(-1).event.on === "input") spans.pop();
  return spans.map((span) => ({ ...span, length: Math.max(0, (span.end ?? now()) - span.start) }));
}

export class Timeline {
  element = h("div");

  constructor(log) {
    this.log = log;
  }

  draw() {
    const spans = spansOf(this.log.events);
    if (!spans.length) return fill(this.element, empty("Nothing has run yet", "Calls and waits appear here."));
    const first = spans[0].start;
    const whole = spans.reduce((most, span) => Math.max(most, span.start + span.length - first), 0.001);
    const total = ([kind, name]) => {
      const seconds = spans.reduce((sum, span) => sum + (span.kind === kind ? span.length : 0), 0);
      return h("span", h(`i.swatch.${kind}`), `${name} `, h("strong", duration(seconds)));
    };
    const row = (span) => {
      const bar = h(`i.${span.kind}`);
      bar.style.left = `${((span.start - first) / whole) * 100}%`;
      bar.style.width = `${(span.length / whole) * 100}%`;
      return h("div.span", h("span", span.label), h("div.track", bar), h("span.muted", duration(span.length), !span.end && "+"));
    };
    const legend = h("div.legend", Object.entries(KINDS).map(total), h("span.muted", `over ${duration(whole)}`));
    return fill(this.element, h("div.card.timeline", legend, spans.map(row)));
  }
}
