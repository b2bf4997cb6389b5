// One task, live.

import { get, taskPath } from "../core/api.js";
import { may } from "../core/caller.js";
import { add, fill, h, sync } from "../core/dom.js";
import { stringify } from "../core/json.js";
import { poll } from "../core/polling.js";
import { requestList } from "../inbox/requests.js";
import { empty, ended, loading, taskBadges, taskHref } from "../widgets/labels.js";
import { composer } from "./composer.js";
import { facts, particulars } from "./facts.js";
import { History } from "./history.js";
import { SHOWN, tasksMeantBy } from "./ids.js";
import { Log } from "./log.js";
import { Turn } from "./turn.js";
import { Unread } from "./unread.js";
import { TaskViews } from "./views.js";

const NEAR_END_PX = 80;

const isOfARun = ({ event }) => event.extension === "workflow" && event.kind !== "steps_voided";

function heading(task, { history_from }) {
  const title = task.title || (history_from ? `Fork of ${history_from}` : "No message yet");
  return h("div.heading", h("h1", { title }, title), taskBadges(task), h("span.grow"), h("span.mono.muted", task.id));
}

// Keeps the end of a growing conversation in sight, unless the reader has scrolled away from it.
function followEnd(element, signal) {
  const page = document.documentElement;
  let height = 0;
  const observer = new ResizeObserver(() => {
    const wasAtEnd = page.scrollTop + page.clientHeight >= height - NEAR_END_PX;
    // The cards are held in place while the pointer is over them.
    if (wasAtEnd && !page.matches(".held") && element.querySelector(".conversation")) page.scrollTop = page.scrollHeight;
    height = page.scrollHeight;
  });
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

async function load(task, signal) {
  const log = new Log(task.id, signal);
  const [{ agents = [] }] = await Promise.all([get("agents", {}, signal), log.loadThrough(task.last_seq)]);
  const isWorkflow = agents.some(({ name, workflow }) => workflow && name === task.agent) || log.events.some(isOfARun);
  const [history, unread] = [new History(log), new Unread(log)];
  // If what it inherits cannot be read, Load earlier tries again and says why.
  await Promise.all([history.loadEarlier().catch(() => {}), unread.refresh(task)]);
  return { log, history, unread, isWorkflow };
}

// Draws the page, and returns the function that brings it up to date with the task's summary.
async function open(page, task, signal) {
  const sources = await load(task, signal);
  const { log, unread, isWorkflow } = sources;
  const views = new TaskViews(task, sources);
  const turn = new Turn();
  for (const recorded of log.events) turn.add(recorded);
  const [head, details] = [h("div.task-head"), h("div")];
  const [controls, offerStop] = composer(task, isWorkflow);
  const column = h("div.column", views.element, requestList(signal, { task_id: task.id }), may("write") && controls);
  fill(page, head, h("div.task", column, h("aside.stack", facts(signal, task.id, details))));
  followEnd(column, signal);

  const showStop = () => offerStop(isWorkflow || turn.open || unread.items.some(({ body }) => body.kind === "message"));
  const onEvent = (recorded) => {
    for (const each of [unread, turn, views]) each.add(recorded);
    showStop();
    dispatchEvent(new Event("changed"));
  };
  log.follow(onEvent, (piece) => views.liveText(piece));
  return async (latest) => {
    sync(head, [latest], stringify, () => heading(latest, log.events[0].event));
    sync(details, [latest], stringify, particulars);
    controls.hidden = ended(latest);
    await unread.refresh(latest);
    views.showQueue();
    showStop();
  };
}

function notOne(typed, found) {
  if (!found.length) return empty("There is no such task", `No task has an id that starts with “${typed}”. It may have been deleted, or be in another namespace.`);
  const choice = (task) => h("li", h("a.mono", { href: taskHref(task.id) }, task.id), ` ${task.agent}`, task.title && `: ${task.title}`);
  const choices = h("ul.candidates", found.slice(0, SHOWN).map(choice), found.length > SHOWN && h("li", "and more"));
  return add(empty("Several tasks match", `More than one id starts with “${typed}”. Pick one, or give more of the id.`), choices);
}

export function taskPage(signal, typed) {
  const page = h("div", loading());
  const failure = h("div");
  let id, update;
  async function refresh() {
    const found = id ? [await get(taskPath(id), {}, signal)] : await tasksMeantBy(typed, signal);
    if (found.length !== 1) return sync(page, [found], (tasks) => tasks.map((task) => task.id).join(), () => notOne(typed, found));
    const [task] = found;
    // A link that is copied from here must still work when a later task's id starts in the same way.
    if (!id && task.id !== typed && !signal.aborted) history.replaceState(history.state, "", location.hash.replace(/^[^?]*/, taskHref(task.id)));
    id = task.id;
    update ??= await open(page, task, signal);
    return update(task);
  }
  poll(signal, refresh, (message) => {
    page.hidden = Boolean(message);
    fill(failure, message && empty("This task cannot be shown", message));
  });
  return [failure, page];
}
