// Dismissing failures. "Dismiss all" takes only those that it counted, so one that comes later still gets its card.

import { post, taskPath } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { number } from "../core/format.js";
import { confirmation, form } from "../widgets/forms.js";
import { noteField } from "./card.js";
import { FAILED_TASKS, list } from "./listing.js";

const MOST = 10_000;
// A browser has six connections to a host, and the page's polling needs some.
const AT_ONCE = 4;

const failures = (count) => `${number(count)} failed ${count === 1 ? "task" : "tasks"}`;

export const dismiss = (id, note) => post(taskPath(id, "/resolve"), { dismiss_failure: true, note });

async function ask(signal) {
  const { found, more } = await list({ query: FAILED_TASKS }, MOST, signal);
  if (!found.length) throw new Error("There is no failed task to dismiss.");
  const [note, progress] = [noteField("Why no retry is needed (optional)"), h("p", { role: "status" })];
  const explanation = h(
    "div.stack",
    h("p", "This takes each one out of everyone's inbox, even if its card is not shown here. Its own page can still retry it."),
    h("p.muted", "Unknown outcomes and conversations whose last turn failed keep their cards."),
    more && h("p", "These are the newest. Repeat this for the rest."),
    note,
    progress,
  );
  const left = found.map(({ id }) => id);
  const unlessDeleted = (error) => error.reason === "TASK_NOT_FOUND" || Promise.reject(error);
  const asking = confirmation(`Dismiss ${failures(found.length)}?`, `Dismiss ${failures(found.length)}`, explanation, async () => {
    // The oldest go first. Otherwise the page would fetch a card for each one as it became the newest.
    while (left.length && asking.open) {
      await Promise.all(left.slice(-AT_ONCE).map((id) => dismiss(id, note.value).catch(unlessDeleted)));
      left.splice(-AT_ONCE);
      fill(progress, `${number(found.length - left.length)} of ${number(found.length)} dismissed. Go back stops here.`);
    }
  });
}

export const dismissAll = (signal) => form("form.actions.dismiss-all", () => ask(signal), h("button", "Dismiss all…"));
