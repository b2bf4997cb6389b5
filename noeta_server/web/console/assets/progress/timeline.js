// Where a task's time went. The store works it out; this only draws it.

import { remember, view } from "../core/address.js";
import { get, taskPath } from "../core/api.js";
import { fill, h, sync } from "../core/dom.js";
import { date, duration, number } from "../core/format.js";
import { stringify } from "../core/json.js";
import { bar, swatch } from "./bars.js";
import { refreshing, refreshNow } from "./refreshing.js";

const PAGE = 200;
const KINDS = {
  model: "Model",
  tool: "Tools and steps",
  runner: "Runner's own work",
  queue: "Waiting for a runner",
  outage: "Outage: runner lost",
  limit: "Waiting for a limit",
  backoff: "Waiting to try again",
  person: "Waiting for a person",
  children: "Waiting for children",
  timer: "Waiting for a timer",
  signal: "Waiting for a signal",
  blocked: "Blocked",
  idle: "Idle",
};

const length = (ms) => h("span.length", { title: `${number(ms)} ms` }, duration(ms / 1000));
const percent = (share) => (share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(1)}%`);

function totals({ parts, total_ms, ended }) {
  const row = ({ kind, ms }) =>
    h("div.part", h("span", swatch(kind), KINDS[kind]), length(ms), h("span.muted", percent(ms / total_ms)));
  return h(
    "section.card.timeline",
    h("header", h("h2", length(total_ms), ended ? " in all" : " so far"), h("span.grow"), h("span.muted", "Calls that overlap count once")),
    h("div.shares", parts.map(({ kind, ms }) => bar(kind, ms / total_ms))),
    h("div.parts", parts.map(row)),
  );
}

// Idle time takes no room on the axis, since a night between two messages would dwarf every call.
function spanRows({ spans, created_at }) {
  let idle = 0;
  const starts = spans.map(({ kind, start_ms, ms }) => {
    const start = start_ms - spans[0].start_ms - idle;
    if (kind === "idle") idle += ms;
    return start;
  });
  const extent = Math.max(1, ...spans.map(({ kind, ms }, place) => starts[place] + (kind === "idle" ? 0 : ms)));
  const row = ({ kind, name, start_ms, ms, counted_ms, open }, place) => {
    const label = (kind === "model" || kind === "tool") && name ? name : [KINDS[kind], name].filter(Boolean).join(": ");
    const overlaps = counted_ms < ms;
    const title = `${label}, from ${date(created_at + start_ms / 1000)}`;
    return h(
      "div.span",
      h("span", { title }, swatch(kind), label),
      kind === "idle" ? h("div.gap", { title: "Not to scale" }) : h("div.track", bar(`${kind}.${overlaps ? "overlaps" : ""}`, ms / extent, starts[place] / extent)),
      h("span", length(ms), open && "…", overlaps && h("small.muted", counted_ms ? `${duration(counted_ms / 1000)} counted` : "in parallel")),
    );
  };
  return h("div", spans.map(row));
}

export class Timeline {
  #totals = h("div");
  #rows = h("div");
  #range = h("span.muted");
  #earlier = h("button", { onclick: () => this.#turnTo(this.#shown.spans[0].number - 1) }, "Earlier");
  #later = h("button", { onclick: () => this.#turnTo(this.#shown.spans.at(-1).number + PAGE) }, "Later");
  #shown;

  constructor({ id, signal }) {
    const header = h("header", h("h2", "Calls and waits"), this.#range, h("span.grow"), this.#earlier, this.#later);
    this.element = refreshing(signal, () => this.#refresh(id, signal), [this.#totals, h("section.card.timeline", header, this.#rows)]);
  }

  #turnTo(last) {
    remember({ span: last < this.#shown.span_count && last });
    refreshNow();
  }

  async #refresh(id, signal) {
    const read = (through_span) => get(taskPath(id, "/timeline"), { spans: PAGE, through_span }, signal);
    let timeline = await read(view().parameters.get("span")?.match(/^\d{1,15}$/)?.[0]);
    // The address may name a span that has since become too old to list.
    if (!timeline.spans.length && timeline.span_count) timeline = await read(timeline.oldest_span + PAGE - 1);
    const { spans, span_count, oldest_span } = (this.#shown = timeline);
    const [first, last] = [spans[0]?.number ?? 0, spans.at(-1)?.number ?? 0];
    sync(this.#totals, [timeline], stringify, totals);
    sync(this.#rows, [timeline], stringify, spanRows);
    const onlyInTotals = first === oldest_span && first > 1 && "; earlier ones are only in the totals";
    fill(this.#range, spans.length < span_count && [`${number(first)} to ${number(last)} of ${number(span_count)}`, onlyInTotals]);
    this.#earlier.hidden = this.#later.hidden = spans.length === span_count;
    this.#earlier.disabled = first <= oldest_span;
    this.#later.disabled = last >= span_count;
  }
}
