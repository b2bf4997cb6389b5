// The runners that have registered, and what each hosts.

import { may } from "../core/caller.js";
import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { badge, empty, tasksHref, when } from "../widgets/labels.js";
import { cell, listing } from "../widgets/listing.js";

const columns = ["Runner", "Status", "Agents and versions", "Queues", "Tasks held", "Release", "Seen"];

const identify = ({ registration }) => registration.runner.id;
// The store puts first the runner that it heard from last, which changes every few seconds.
const arrange = (runners) => runners.toSorted((a, b) => Boolean(b.alive) - Boolean(a.alive) || identify(a).localeCompare(identify(b)));

function hosted({ name, version, pinned }) {
  const title = `${name} ${version}${pinned ? ", pinned" : ""}`;
  return h("a.tag", { href: tasksHref({ agent: name, version }), title }, h("strong", name), " ", version, pinned && ", pinned");
}

function render({ registration, alive, claims = 0, seen_at }) {
  const { runner, address, agents = [], queues = [], concurrency = 0, version, draining } = registration;
  return h(
    "tr",
    h("td", h("strong", runner.id), h("small.mono.muted", address)),
    h("td", badge(!alive ? "gone" : draining ? "draining" : "alive")),
    h("td", h("div.tags", agents.map(hosted))),
    cell("Queues", queues.join(", ")),
    cell("Tasks held", `${number(claims)} of ${number(concurrency)}`),
    cell("Release", version),
    cell("Seen", when(seen_at)),
  );
}

const none = () => empty("No runner has registered", "Tasks wait until one does. noeta serve app.py starts one.");

export const runnersPage = (signal) => [
  h("div.heading", h("h1", "Runners")),
  may("administer")
    ? listing(signal, { path: "runners", key: "runners", columns, render, identify, arrange, none, size: 0 })
    : empty("Only an admin can see the runners", "Sign in with an admin's token."),
];
