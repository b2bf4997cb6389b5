// The loaded part of what a fork inherits: its source's log up to the fork, then that log's own source, and so on.

import { Log, WINDOW } from "./log.js";

const SOURCES_AT_ONCE = 10;

export class History {
  // Oldest first.
  logs = [];

  constructor(own) {
    this.own = own;
  }

  get #oldest() {
    return this.logs[0] ?? this.own;
  }

  // Whether there is more to load, which there can be only once the task's own log is whole.
  get hasEarlier() {
    return !this.own.earlier && Boolean(this.#oldest.earlier || this.#oldest.events[0].event.history_from);
  }

  async loadEarlier() {
    for (let loaded = 0, reads = 0; this.hasEarlier && loaded < WINDOW && reads < SOURCES_AT_ONCE; reads++) {
      const oldest = this.#oldest;
      const { history_from, history_through } = oldest.events[0].event;
      const log = oldest.earlier ? oldest : new Log(history_from, this.own.signal, this.own.id);
      const before = log.events.length;
      await log.loadThrough(oldest.earlier || history_through);
      if (log !== oldest) this.logs.unshift(log);
      loaded += log.events.length - before;
    }
  }
}
