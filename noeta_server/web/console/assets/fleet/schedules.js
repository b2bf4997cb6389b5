// Schedules, with their last and next firings.

import { post } from "../core/api.js";
import { h } from "../core/dom.js";
import { clip } from "../core/format.js";
import { form } from "../widgets/forms.js";
import { badge, empty, taskLink, when } from "../widgets/labels.js";
import { listing } from "../widgets/listing.js";

const columns = ["Schedule", "Status", "When", "Agent", "Next", "Last", ""];

function render({ definition, paused, next_at, last_at, last_task_id, last_error }) {
  const toggle = () => post(`schedules/${encodeURIComponent(definition.name)}/${paused ? "resume" : "pause"}`);
  const cells = [
    [h("strong", definition.name), h("small.muted", clip(definition.text ?? "", 80))],
    badge(paused ? "paused" : "active"),
    [h("span.mono", definition.cron), h("small.muted", definition.time_zone || "UTC")],
    definition.agent,
    when(next_at),
    [when(last_at), last_task_id && h("small", taskLink(last_task_id)), last_error && h("small.problem", last_error)],
    form("form", toggle, h("button.item", paused ? "Resume" : "Pause")),
  ];
  return h("tr", cells.map((cell) => h("td", cell)));
}

const none = () => empty("No schedules", "A schedule starts a task by the clock. See noeta schedule --help.");

export const schedulesPage = (signal) => [
  h("div.heading", h("h1", "Schedules")),
  listing(signal, { path: "schedules", key: "schedules", columns, render, none }),
];
