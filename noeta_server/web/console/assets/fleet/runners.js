// The runners that have registered, and what each hosts.

import { h } from "../core/dom.js";
import { badge, empty, when } from "../widgets/labels.js";
import { listing } from "../widgets/listing.js";

const columns = ["Runner", "Status", "Agents", "Queues", "Tasks held", "Version", "Seen"];

function render({ registration, alive, claims = 0, seen_at }) {
  const { runner, address, agents = [], queues = [], concurrency = 0, version } = registration;
  const cells = [badge(alive ? "alive" : "gone"), agents.map((agent) => agent.name).join(", "), queues.join(", ")];
  return h(
    "tr",
    h("td", h("strong", runner.id), h("small.mono.muted", address)),
    [...cells, `${claims} of ${concurrency}`, version, when(seen_at)].map((cell) => h("td", cell)),
  );
}

const none = () => empty("No runner has registered", "Tasks wait until one does. noeta serve app.py starts one.");

export const runnersPage = (signal) => [
  h("div.heading", h("h1", "Runners")),
  listing(signal, { path: "runners", key: "runners", columns, render, none, size: 0 }),
];
