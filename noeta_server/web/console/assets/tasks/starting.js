// The dialogs that start a task: a new one, or a fork.

import { get, post, taskPath } from "../core/api.js";
import { may } from "../core/caller.js";
import { fill, h } from "../core/dom.js";
import { parse } from "../core/json.js";
import { keepDraft } from "../widgets/drafts.js";
import { field, formDialog } from "../widgets/forms.js";
import { taskHref } from "../widgets/labels.js";
import { splitLabel } from "./filter.js";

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

function readLabels(text) {
  const pairs = text.split("\n").filter((line) => line.trim()).map((line) => splitLabel(line.trim()).map((part) => part.trim()));
  const twice = pairs.find(([key], place) => pairs.findIndex(([other]) => other === key) < place);
  if (twice) throw new Error(`The label “${twice[0]}” is given twice; a task has one value for each.`);
  return Object.fromEntries(pairs);
}

export function newTask() {
  if (!may("write")) return;
  // The menu is empty until the agents have loaded, so the draft keeps the choice in a field of its own.
  const chosen = h("input", { name: "agent", type: "hidden" });
  const agent = h("select", { required: true, oninput: () => (chosen.value = agent.value) });
  const hint = h("p.muted");
  get("agents").then(
    ({ agents = [] }) => {
      fill(agent, agents.map(({ name }) => Object.assign(h("option", name), { value: name })));
      agent.value = chosen.value ||= agent.value;
      fill(hint, !agents.length && "No runner has registered an agent yet.");
    },
    (error) => fill(hint, error.message),
  );
  async function create(fields) {
    const [config, labels] = [readConfig(fields.get("config")), readLabels(fields.get("labels"))];
    await start("tasks", { agent: agent.value, input: fields.get("input") || undefined, config, labels });
    forgetDraft();
  }
  formDialog(
    "New task",
    "Create",
    create,
    chosen,
    field("Agent", agent),
    hint,
    field("First message", h("textarea", { name: "input", rows: 5, autofocus: true })),
    field("Labels, one key=value a line (optional)", h("textarea.mono", { name: "labels", rows: 2, placeholder: "customer=c41" })),
    field("Config, as JSON (optional)", h("input.mono", { name: "config", placeholder: '{"one_shot": true}' })),
  );
  const forgetDraft = keepDraft(agent.form, "new-task");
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
  return may("write") && h("button.quiet.fork", { onclick, "aria-label": `Fork from step ${through}` }, "Fork");
}
