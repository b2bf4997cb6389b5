// Which tasks are wanted. A filter has the HTTP API's parameters as the address gives them: text, or a list of texts.

import { clip, date, now } from "../core/format.js";

export const STATUSES = ["running", "ready", "waiting", "done", "failed", "cancelled"];
export const FLAGS = {
  failed_turn: "Last turn failed",
  blocked: "Blocked",
  unknown_outcomes: "Outcome unknown",
  over_budget: "Budget spent",
  roots_only: "Hide children",
  newest_only: "Hide continued",
  undismissed: "Hide dismissed",
};
const NAMES = {
  text: "Words", id_prefix: "Id starts with", id: "Id", agent: "Agent", version: "Version", status: "Status", label: "Label",
  since: "Created since", until: "Created before", parent_id: "Parent", root_id: "Tree", ...FLAGS,
};
const REPEATED = ["status", "label", "id"];
const UNITS = { s: 1, m: 60, h: 3600, d: 86400, w: 604800 };

export const PARAMETERS = Object.keys(NAMES);
export const isAge = (text) => /^\d{1,6}[smhdw]$/.test(text);
export const isOn = (text) => /^(true|1)$/i.test(text);

// Any other parameter is ignored, since mail and chat programs add their own to a link.
export function readFilter(parameters) {
  const given = PARAMETERS.map((name) => [name, [...new Set(parameters.getAll(name))].filter(Boolean)]);
  return Object.fromEntries(given.filter(([, values]) => values.length).map(([name, values]) => [name, REPEATED.includes(name) ? values : values.at(-1)]));
}

// Seconds since 1970, or NaN. As on the command line, a time without a zone is local.
export function secondsOf(text = "") {
  if (isAge(text)) return Math.floor(now()) - parseInt(text) * UNITS[text.at(-1)];
  if (/^\d{1,11}(\.\d+)?$/.test(text)) return Number(text);
  return /^\d{4}-\d\d-\d\d(T|$)/.test(text) ? Date.parse(text.includes("T") ? text : `${text}T00:00`) / 1000 : NaN;
}

export function splitLabel(pair) {
  const [, key, value] = pair.match(/^([^=]+)=(.+)$/s) ?? [];
  if (!key) throw new Error(`Write the label “${clip(pair, 60)}” as key=value.`);
  return [key, value];
}

// A task has one value for each key, so a new one takes the place of the old.
export function withLabel(pairs = [], pair) {
  const [key] = splitLabel(pair);
  return [...pairs.filter((other) => !other.startsWith(`${key}=`)), pair];
}

// The parameters to send. A bad value throws, since ignoring it would choose more tasks than were meant.
export function toQuery(filter) {
  const refuse = (name, value, wanted) => {
    throw new Error(`The address has “${clip(value, 60)}” for ${name}, which must be ${wanted}.`);
  };
  const query = structuredClone(filter);
  for (const status of filter.status ?? []) if (!STATUSES.includes(status)) refuse("status", status, `one of ${STATUSES.join(", ")}`);
  filter.label?.forEach(splitLabel);
  for (const name of Object.keys(FLAGS).filter((name) => filter[name])) {
    if (!/^(true|1|false|0)$/i.test(filter[name])) refuse(name, filter[name], "true or false");
    if (!isOn(filter[name])) delete query[name];
  }
  for (const name of ["since", "until"].filter((name) => filter[name])) {
    const seconds = secondsOf(filter[name]);
    if (Number.isNaN(seconds)) refuse(name, filter[name], "an age such as 2h, a date such as 2026-03-01, or seconds since 1970");
    if (String(seconds) !== filter[name]) query[name] = seconds.toFixed(3);
  }
  if (Number(query.since) >= Number(query.until)) throw new Error("The range of time must start before it ends.");
  return query;
}

// One parameter in people's words.
export function describe(name, value) {
  if (name in FLAGS) return FLAGS[name];
  if (name === "since" || name === "until") return `${NAMES[name]} ${date(secondsOf(value))}`;
  if (name === "id" && value.length > 1) return `${value.length} chosen tasks`;
  return `${NAMES[name]}: ${[value].flat().join(", ")}`;
}
