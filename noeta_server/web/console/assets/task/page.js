// One task, live.

import { get, taskPath } from "../core/api.js";
import { fill, h, sync } from "../core/dom.js";
import { stringify } from "../core/json.js";
import { poll } from "../core/polling.js";
import { blockedCard } from "../inbox/blocked.js";
import { requestList } from "../inbox/requests.js";
import { empty, ended, loading, taskBadges } from "../widgets/labels.js";
import { composer } from "./composer.js";
import { facts, particulars } from "./facts.js";
import { Log } from "./log.js";
import { TaskViews } from "./views.js";

const NEAR_END_PX = 80;

const heading = (task) =>
  h("div.heading", h("h1", task.title || "No message yet"), taskBadges(task), h("span.grow"), h("span.mono.muted", task.id));

// Keeps the end of a growing conversation in sight, unless the reader has scrolled away from it.
function followEnd(element, signal) {
  const page = document.documentElement;
  let height = 0;
  const observer = new ResizeObserver(() => {
    const wasAtEnd = page.scrollTop + page.clientHeight >= height - NEAR_END_PX;
    if (wasAtEnd && element.querySelector(".conversation")) page.scrollTop = page.scrollHeight;
    height = page.scrollHeight;
  });
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

async function open(page, task, signal) {
  const log = new Log(task.id, signal);
  await log.loadThrough(task.last_seq);
  const views = new TaskViews(log, task);
  const [head, details, block, controls] = [h("div.task-head"), h("div"), h("div"), composer(task.id)];
  const column = h("div.column", views.element, block, requestList(signal, { task_id: task.id }), controls);
  fill(page, head, h("div.task", column, h("aside.stack", facts(signal, task.id), details)));
  followEnd(column, signal);
  const onEvent = (recorded) => {
    views.add(recorded);
    dispatchEvent(new Event("changed"));
  };
  log.follow(onEvent, (piece) => views.liveText(piece));
  return (latest) => {
    sync(head, [latest], stringify, heading);
    sync(details, [latest], stringify, particulars);
    sync(block, latest.blocked ? [latest] : [], stringify, blockedCard);
    block.hidden = !latest.blocked;
    controls.hidden = ended(latest);
  };
}

export function taskPage(signal, id) {
  const page = h("div", loading());
  const failure = h("div");
  let update;
  async function refresh() {
    const task = await get(taskPath(id), {}, signal);
    update ??= await open(page, task, signal);
    update(task);
  }
  poll(signal, refresh, (message) => {
    page.hidden = Boolean(message);
    fill(failure, message && empty("This task cannot be shown", message));
  });
  return [failure, page];
}
