// The card of a spent budget, which stands for all the tasks that wait on it.

import { get, put, taskPath } from "../core/api.js";
import { may } from "../core/caller.js";
import { h } from "../core/dom.js";
import { dollars, number } from "../core/format.js";
import { field } from "../widgets/forms.js";
import { when } from "../widgets/labels.js";
import { Card, endTask } from "./card.js";
import { findPost, leadUp } from "./history.js";
import { verdictOf, withoutAnyone } from "./verdicts.js";

const CAPS = [
  { name: "tokens", label: "New cap in tokens", step: 1, show: (count) => `${number(count)} ${count === 1 ? "token" : "tokens"}` },
  { name: "usd", label: "New cap in dollars", step: "any", show: dollars },
];

function readCaps(fields, caps, used) {
  const budget = {};
  for (const { name, show } of caps) {
    if (fields.get(name)) budget[name] = Number(fields.get(name));
    if ((budget[name] ?? used.budget[name]) <= used[name]) throw new Error(`Give a cap above the ${show(used[name])} already spent.`);
  }
  if (!Object.keys(budget).length) throw new Error("Give a new cap.");
  return budget;
}

export function budgetEntry(waiter) {
  const key = `budget.${waiter.spent_budget_id}`;
  async function build(signal, shownId) {
    const task = await get(taskPath(waiter.spent_budget_id), { newest: true }, signal);
    const [used, lead] = await Promise.all([get(taskPath(task.id, "/usage"), {}, signal), leadUp(task, signal)]);
    const caps = CAPS.filter(({ name }) => used.budget[name] !== undefined);
    const spent = caps.map(({ name, show }) => `${show(used[name] ?? 0)}, against a cap of ${show(used.budget[name])}`).join(", and ");
    function raise(fields) {
      const budget = readCaps(fields, caps, used);
      return { body: { kind: "budget_set", budget }, send: () => put(taskPath(task.id, "/budget"), budget) };
    }
    async function fate() {
      const { spent_budget_id } = await get(taskPath(waiter.id), {}, signal);
      const { item } = await findPost(task.id, task.last_seq, ({ body }) => body.kind === "cancel" || (body.kind === "budget_set" && body.budget), signal);
      return item ? verdictOf(item) : !spent_budget_id && withoutAnyone("The task no longer waits on this budget");
    }
    return new Card({
      key, task, lead, shownId, fate,
      mark: h("span.badge.warn", "budget spent"),
      times: when(waiter.updated_at),
      content: [
        h("p", `With its descendants it has spent ${spent}. No model call starts until the cap is raised. A cap is a total, which includes what is spent.`),
        may("write") && h("div.actions", caps.map(({ name, label, step }) => field(label, h("input", { name, type: "number", min: 0, step })))),
      ],
      choices: [{ label: "Raise budget", style: "primary", prepare: raise }, endTask(task.id)],
    });
  }
  // The same budget can be spent again.
  return { key, build, recurs: true };
}
