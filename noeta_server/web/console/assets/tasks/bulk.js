// Retrying, cancelling or deleting the tasks that pass a filter.
// The count names its tasks, and only those are sent back. So one that comes to pass the filter later is left alone.

import { request } from "../core/api.js";
import { may } from "../core/caller.js";
import { fill, h } from "../core/dom.js";
import { number } from "../core/format.js";
import { confirmation, dialog } from "../widgets/forms.js";
import { taskLink } from "../widgets/labels.js";
import { describe, toQuery } from "./filter.js";

// The ids go in the URL, whose length proxies limit.
const IDS_IN_A_CALL = 50;
const MOST_SHOWN = 100;
const ONLY_FOR_LISTS = ["over_budget", "undismissed"];
const ACTIONS = {
  retry: { verb: "Retry", past: "Retried", needs: "write", takes: "have failed, or whose last turn has", effect: "Each goes on from where it stopped." },
  cancel: { verb: "Cancel", past: "Cancelled", needs: "write", takes: "have not ended", effect: "Each ends for good, with its descendants. A workflow cleans up first." },
  delete: { verb: "Delete", past: "Deleted", needs: "administer", takes: "have ended", effect: "Each is erased for good, with its descendants and the tasks that it continues." },
};

const tasks = (count) => `${number(count)} ${count === 1 ? "task" : "tasks"}`;
const call = async (name, query, signal) => (await request(`bulk/${name}`, { method: "POST", query, signal })).json();
const tell = (title, ...children) => dialog(title, h("form.stack", { method: "dialog" }, children, h("div.actions", h("button", "Close"))));

// A bulk call takes only roots and the newest of a line anyway, and has no parameters to say so.
function bulkQuery(filter) {
  const { roots_only, newest_only, ...query } = toQuery(filter);
  return query;
}

function hindrance(filter) {
  try {
    const query = bulkQuery(filter);
    if (query.parent_id || query.root_id) return "These act on whole trees, not within one";
    // Leaving such a part out would take more tasks than are shown.
    const unknown = ONLY_FOR_LISTS.find((name) => query[name]);
    if (unknown) return `These cannot choose tasks by “${describe(unknown)}”`;
    return Object.keys(query).length ? "" : "Choose a filter first";
  } catch (error) {
    return error.message;
  }
}

async function actOn(name, query, ids, stopped, onProgress) {
  const result = { done: 0, skipped: [], sent: 0, unsure: 0 };
  while (result.sent < ids.length && !stopped()) {
    const id = ids.slice(result.sent, result.sent + IDS_IN_A_CALL);
    try {
      const { done = 0, skipped = [] } = await call(name, { ...query, id });
      result.done += done;
      result.skipped.push(...skipped);
    } catch (error) {
      return { ...result, unsure: id.length, error };
    }
    result.sent += id.length;
    onProgress(result.sent);
  }
  return result;
}

function report(action, total, { done, skipped, sent, unsure, error }) {
  const [changed, untried] = [sent - done - skipped.length, total - sent - unsure];
  tell(
    `${action.past} ${number(done)} of ${tasks(total)}`,
    error && h("p.problem", `${error.message} What happened to ${tasks(unsure)} is not known; check the list.`),
    untried > 0 && h("p", `It stopped with ${tasks(untried)} not tried.`),
    changed > 0 && h("p", `${tasks(changed)} had changed since the count, and no longer matched.`),
    skipped.length > 0 && [
      h("p", `The store refused ${tasks(skipped.length)}${skipped.length > MOST_SHOWN ? `; these are the first ${MOST_SHOWN}` : ""}:`),
      h("ul.skipped", skipped.slice(0, MOST_SHOWN).map(({ task_id, why }) => h("li", taskLink(task_id), h("small", why)))),
    ],
  );
}

async function ask(signal, name, query, onDone) {
  const action = ACTIONS[name];
  const { matched = 0, ids = [] } = await call(name, { ...query, dry_run: true, list_ids: true }, signal);
  const scope = [
    h("p", `This takes the tasks that ${action.takes}, on every page of this filter:`),
    h("ul.chosen", Object.entries(query).map(([part, value]) => h("li", describe(part, value)))),
    h("p.muted", "Children, and tasks that have been continued, are not counted."),
  ];
  if (!ids.length) return tell(`There is nothing to ${name}`, scope);
  const progress = h("p", { role: "status" });
  const more = matched > ids.length && h("p", `${tasks(matched)} match. These are the newest; repeat this for the rest.`);
  const asking = confirmation(`${action.verb} ${tasks(ids.length)}?`, `${action.verb} ${tasks(ids.length)}`, h("div.stack", scope, more, h("p", h("strong", action.effect)), progress), async () => {
    const onProgress = (sent) => fill(progress, `${number(sent)} of ${number(ids.length)}… Go back stops here.`);
    const result = await actOn(name, query, ids, () => !asking.open, onProgress);
    asking.close();
    report(action, ids.length, result);
    onDone();
  });
}

// `settle` resolves once `filter` has all that was typed. `refresh` follows a change of the filter.
export function bulkButtons(signal, filter, settle, onDone) {
  const element = h("div.actions.bulk");
  async function begin(name) {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await settle();
      if (hindrance(filter)) throw new Error(hindrance(filter));
      await ask(signal, name, bulkQuery(filter), onDone);
    } catch (error) {
      if (!signal.aborted) tell("Nothing was changed", h("p.problem", error.message));
    }
    element.ariaBusy = null;
  }
  const allowed = Object.entries(ACTIONS).filter(([, action]) => may(action.needs));
  const buttons = allowed.map(([name, { verb }]) => h("button", { onclick: () => begin(name) }, `${verb} all…`));
  function refresh() {
    const why = hindrance(filter);
    for (const button of buttons) Object.assign(button, { disabled: Boolean(why), title: why });
  }
  refresh();
  return { element: fill(element, buttons), refresh };
}
