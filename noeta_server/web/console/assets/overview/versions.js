// Each agent's versions, with their runners and the open tasks that they last advanced.

import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { badge, empty, tasksHref, when } from "../widgets/labels.js";
import { cell, listing } from "../widgets/listing.js";

export const OPEN = ["ready", "running", "waiting"];
const columns = ["Agent", "Version", "Open tasks", "Blocked", "Live runners", "Registered"];

function render({ agent, version, pinned, runner_ids = [], open_tasks = 0, blocked_tasks = 0, registered_at }) {
  // No filter chooses the tasks that have no version, so their counts are not links.
  const count = (tasks, filter) => (tasks && version ? h("a", { href: tasksHref({ agent, version, ...filter }) }, number(tasks)) : number(tasks));
  const cells = [
    h("a", { href: tasksHref({ agent }) }, agent),
    version ? [h("span.mono", version), " ", pinned && badge("pinned")] : h("em.muted", "none yet"),
    count(open_tasks, { status: OPEN }),
    count(blocked_tasks, { blocked: true }),
    version ? h("span", { title: runner_ids.join(", ") }, runner_ids.length) : "–",
    when(registered_at),
  ];
  return h("tr", cells.map((content, place) => (place ? cell(columns[place], content) : h("td", content))));
}

const identify = ({ agent, version }) => JSON.stringify([agent, version]);
const none = () => empty("No agent has registered", "A runner registers its agents and their versions when it starts.");

export const versions = (signal) => listing(signal, { path: "versions", key: "versions", columns, render, identify, none });
