// What has been posted to a task and is not in its log yet.

import { get, taskPath } from "../core/api.js";

export class Unread {
  #items = new Map();
  #taken = 0;
  #fetchedFor;

  constructor(log) {
    this.log = log;
    for (const recorded of log.events) this.add(recorded);
  }

  get items() {
    return [...this.#items.values()];
  }

  // An item leaves only when the log shows it, so it is never in both places or in neither.
  add({ event }) {
    if (event.type !== "InputTaken") return;
    this.#taken = event.through;
    for (const seq of this.#items.keys()) if (seq <= this.#taken) this.#items.delete(seq);
  }

  // Items may be large, so they are fetched only when the task's summary shows a change.
  async refresh({ unread, last_seq }) {
    const state = `${unread} ${last_seq}`;
    if (!unread || state === this.#fetchedFor) return;
    const { unread_items = [] } = await get(taskPath(this.log.id), { with_unread: true }, this.log.signal);
    for (const item of unread_items) if (item.seq > this.#taken) this.#items.set(item.seq, item);
    this.#fetchedFor = state;
  }
}
