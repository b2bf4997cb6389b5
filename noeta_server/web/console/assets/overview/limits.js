// The limits on models and agents, and how much of each is in use.

import { h } from "../core/dom.js";
import { clock, number } from "../core/format.js";
import { badge, empty, tasksHref } from "../widgets/labels.js";
import { cell, listing } from "../widgets/listing.js";
import { OPEN } from "./versions.js";

const columns = ["Limit on", "For", "Running", "Calls a minute", "Tokens a minute", "In line"];

// A row for each value of a limit's label that is in use, and one for a limit that nothing uses.
const arrange = (found) => found.flatMap(({ use = [], ...limit }) => (use.length ? use : [null]).map((each, place) => ({ limit, use: each, first: !place })));

function gauge(used = 0, cap, name) {
  if (!cap) return h("span.muted", "–");
  const meter = h("meter", { value: used, max: cap, high: cap * 0.8, optimum: 0, "aria-label": name });
  return h("div.gauge", `${number(used)} of ${number(cap)}`, meter);
}

function subject({ model, agent, per, paused_until, waiting }) {
  return [
    agent ? h("a", { href: tasksHref({ agent, status: OPEN }) }, agent) : h("span.mono", model),
    paused_until && [" ", badge("paused")],
    h("small.muted", agent ? "agent" : "model", per && waiting > 0 && `, ${number(waiting)} in line in all`, paused_until && `, until ${clock(paused_until)}`),
  ];
}

function scope({ agent, per }, use) {
  if (!per) return "all tasks";
  if (!use) return `each ${per}`;
  const label = `${per}=${use.value}`;
  return use.value ? h("a", { href: tasksHref({ agent, label, status: OPEN }) }, label) : h("em", `no ${per}`);
}

function render({ limit, use, first }) {
  const cells = [
    scope(limit, use),
    gauge(use?.running, limit.concurrency, "Running"),
    gauge(use?.calls, limit.rpm, "Calls a minute"),
    gauge(use?.tokens, limit.tpm, "Tokens a minute"),
    number(limit.per ? use?.waiting : limit.waiting),
  ];
  return h(first ? "tr" : "tr.same-limit", h("td", first && subject(limit)), cells.map((content, place) => cell(columns[place + 1], content)));
}

const identify = ({ limit: { model, agent, per }, use }) => JSON.stringify([model, agent, per, use?.value]);
const none = () => empty("No limit is set", "noeta limit caps a model or an agent across all runners.");

export const limits = (signal) => listing(signal, { path: "limits", key: "limits", columns, render, identify, none, arrange, size: 0 });
