// The dialogs that start a task: a new one, or a fork.

import { get, post, taskPath } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { parse } from "../core/json.js";
import { field, formDialog } from "../widgets/forms.js";
import { taskHref } from "../widgets/labels.js";

async function start(path, body) {
  location.hash = taskHref((await post(path, body)).task_id);
}

function readConfig(text) {
  try {
    return text.trim() ? parse(text) : undefined;
  } catch (error) {
    throw new Error(`The config is not JSON: ${error.message}`);
  }
}

export function newTask() {
  const agent = h("select", { name: "agent", required: true });
  const hint = h("p.muted");
  get("agents").then(
    ({ agents = [] }) => {
      fill(agent, agents.map(({ name }) => Object.assign(h("option", name), { value: name })));
      fill(hint, !agents.length && "No runner has registered an agent yet.");
    },
    (error) => fill(hint, error.message),
  );
  const create = (fields) =>
    start("tasks", { agent: agent.value, input: fields.get("input") || undefined, config: readConfig(fields.get("config")) });
  formDialog(
    "New task",
    "Create",
    create,
    field("Agent", agent),
    hint,
    field("First message", h("textarea", { name: "input", rows: 5, autofocus: true })),
    field("Config, as JSON (optional)", h("input.mono", { name: "config", placeholder: '{"one_shot": true}' })),
  );
}

export function forkButton(id, through) {
  const fork = (fields) => start(taskPath(id, "/fork"), { through, input: fields.get("input") || undefined });
  const onclick = () =>
    formDialog(
      `Fork from step ${through}`,
      "Fork",
      fork,
      h("p.muted", "A new task continues the conversation as it stood at this step. This task is left as it is."),
      field("First message (optional)", h("textarea", { name: "input", rows: 4 })),
    );
  return h("button.quiet.fork", { onclick, "aria-label": `Fork from step ${through}` }, "Fork");
}
