// Reads a task's log for a card: what led up to it, and who has dealt with it since.

import { get, taskPath, Unreachable } from "../core/api.js";

// How many events to go back, at each try, in search of the user's message.
const WINDOWS = [40, 200, 1000];

export async function* eventsOf(id, after, through, signal) {
  while (after < through) {
    const { events = [] } = await get(taskPath(id, "/events"), { after, through }, signal);
    if (!events.length) return;
    yield* events;
    after = events.at(-1).seq;
  }
}

export const itemsOf = ({ event }) => event.items ?? [];
const contentOf = ({ event }) => event.response?.message?.content ?? [];
const textOf = (content = []) =>
  content.flatMap(({ type, text }) => ({ text, image: "[an image]", document: "[a document]" })[type] ?? []).join("\n");

function summarise(events, callId) {
  const place = events.findLastIndex((recorded) => contentOf(recorded).some(({ id }) => callId && id === callId));
  const before = place < 0 ? events : events.slice(0, place);
  const messages = before.flatMap(itemsOf).filter(({ body }) => body.kind === "message");
  return { asked: textOf(messages.at(-1)?.body.message.content), said: place < 0 ? "" : textOf(contentOf(events[place])) };
}

// The last events through `through`, with the user's last message and the model's words ahead of the call, if one is
// named. They come `after` that seq. A log that cannot be read gives a `problem`, since its card is still needed.
export async function leadUp(task, signal, callId, through = task.last_seq) {
  let [events, after] = [[], through];
  try {
    for (const size of WINDOWS) {
      const [earlier, start] = [[], Math.max(0, after - size)];
      for await (const recorded of eventsOf(task.id, start, after, signal)) earlier.push(recorded);
      [events, after] = [earlier.concat(events), start];
      if (summarise(events, callId).asked) break;
    }
  } catch (error) {
    if (error instanceof Unreachable || signal.aborted) throw error;
    return { events, after, problem: error.message };
  }
  return { events, after, ...summarise(events, callId) };
}

// The task as it is now, and the first `item` that it took after that seq, or has yet to take, which is `wanted`.
export async function findPost(id, after, wanted, signal) {
  const task = await get(taskPath(id), { with_unread: true }, signal);
  for await (const recorded of eventsOf(id, after, task.last_seq, signal)) {
    const item = itemsOf(recorded).find(wanted);
    if (item) return { task, item };
  }
  return { task, item: task.unread_items?.find(wanted) };
}
