// The panel beside a task: why it is where it is, what it has used, and its particulars.

import { get, taskPath } from "../core/api.js";
import { h, sync } from "../core/dom.js";
import { dollars, number } from "../core/format.js";
import { entries, stringify } from "../core/json.js";
import { poll } from "../core/polling.js";
import { problem } from "../widgets/forms.js";
import { taskLink, when } from "../widgets/labels.js";

// The store adds up a whole tree for each request, so a busy task must not ask at every event.
const USAGE_GAP_MS = 5000;

const terms = (pairs) => h("dl", pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));

function explanation({ id, findings = [] }) {
  const finding = ({ task_id, text, remedy }) =>
    h("div.finding", h("p", task_id !== id && [taskLink(task_id), " "], text), remedy && h("p.remedy", remedy));
  return h("section.card", h("h2", "Right now"), findings.map(finding));
}

function spending({ models = [], tokens, usd, budget = {} }) {
  const model = ({ model: name, usage = {}, usd: cost }) => [
    h("h3.mono", name),
    terms([
      ["Input", number(usage.uncached)],
      ["Cache read", usage.cache_read && number(usage.cache_read)],
      ["Cache write", usage.cache_write && number(usage.cache_write)],
      ["Output", number(usage.output)],
      ["Of which reasoning", usage.reasoning && number(usage.reasoning)],
      ["Estimated", usage.estimated && number(usage.estimated)],
      ["Cost", cost !== undefined && dollars(cost)],
    ]),
  ];
  const totals = terms([
    ["Tokens", [number(tokens), budget.tokens !== undefined && ` of ${number(budget.tokens)}`]],
    ["Cost", [usd === undefined ? "no price" : dollars(usd), budget.usd !== undefined && ` of ${dollars(budget.usd)}`]],
  ]);
  return h("section.card", h("h2", "Usage, with descendants"), totals, models.map(model));
}

const labelList = (labels = {}) => entries(labels).map(([key, value]) => h("div.mono", `${key}=${value}`));

export const particulars = (task) =>
  h(
    "section.card",
    h("h2", "Details"),
    terms([
      ["Agent", task.agent],
      ["Version", task.version && [h("span.mono", task.version), task.pinned && " (pinned)"]],
      ["Labels", task.labels && labelList(task.labels)],
      ["Ends", task.one_shot && "with its first answer"],
      ["Parent", task.parent_id && taskLink(task.parent_id)],
      ["Began as", task.first_id && h("span.mono", task.first_id)],
      ["Goes on as", task.continued_as && taskLink(task.continued_as)],
      ["Queue", task.queue],
      ["Priority", task.priority],
      ["Runner", task.runner_id],
      ["Created", when(task.created_at)],
      ["Wakes", task.wake_at && when(task.wake_at)],
      ["Events", number(task.last_seq)],
      ["Unread posts", task.unread],
    ]),
  );

function panel(signal, id, path, render, leastGapMs) {
  const place = h("div");
  const [error, report] = problem();
  poll(signal, async () => sync(place, [{ id, ...(await get(taskPath(id, path), {}, signal)) }], stringify, render), report, leastGapMs);
  return h("div", place, error);
}

// On a narrow screen these come ahead of the conversation, so most of them start folded.
export function facts(signal, id, details) {
  const narrow = matchMedia("(max-width: 900px)");
  const more = h(
    "details.more-facts",
    { open: !narrow.matches },
    h("summary.muted", "Usage and details"),
    h("div.stack", panel(signal, id, "/usage", spending, USAGE_GAP_MS), details),
  );
  narrow.addEventListener("change", () => (more.open = !narrow.matches), { signal });
  return [panel(signal, id, "/explain", explanation), more];
}
