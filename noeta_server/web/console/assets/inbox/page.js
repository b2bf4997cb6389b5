// Everything that needs a person, across all tasks.

import { h } from "../core/dom.js";
import { taskTable } from "../tasks/table.js";
import { empty } from "../widgets/labels.js";
import { blockedList } from "./blocked.js";
import { requestList } from "./requests.js";

export const inboxPage = (signal) => [
  h("div.heading", h("h1", "Inbox"), h("span.muted", "Blocked tasks, and then approvals and questions, oldest first")),
  h(
    "section.unknown",
    h("h2", "Calls whose outcome is unknown"),
    h("p", "These tasks have a call that was cut short. It may or may not have had its effect, so check, and record what you find with `noeta resolve`."),
    taskTable(signal, { unknown_outcomes: true }, undefined, 5),
  ),
  h(
    "div.stack.inbox",
    blockedList(signal),
    requestList(signal, {}, () => empty("Nothing needs you", "Approvals and questions appear here as tasks ask them.")),
  ),
];
