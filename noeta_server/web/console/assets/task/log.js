// The loaded part of one task's log: its newest events, whatever follows, and earlier ones on request.

import { get, request, taskPath } from "../core/api.js";
import { parse } from "../core/json.js";
import { pause } from "../core/polling.js";

export const WINDOW = 200;
const RETRY_MS = 1000;

// EventSource cannot send an Authorization header.
async function* serverSentEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let name = "message";
  let data = [];
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split(/\r?\n/);
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("event:")) name = line.slice(6).trim();
      else if (line.startsWith("data:")) data.push(line.slice(5));
      else if (!line) {
        if (data.length) yield [name, parse(data.join("\n"))];
        [name, data] = ["message", []];
      }
    }
  }
}

export class Log {
  events = [];

  // With the id of a fork that inherits this log, it can be read even after its task has been deleted.
  constructor(id, signal, forkId = "") {
    this.id = id;
    this.signal = signal;
    this.forkId = forkId;
  }

  // How many events come before the loaded ones.
  get earlier() {
    return this.events[0].seq - 1;
  }

  async *pages(after, through) {
    while (after < through) {
      const { events = [] } = await get(taskPath(this.id, "/events"), { after, through, limit: 1000, fork_id: this.forkId }, this.signal);
      if (!events.length) return;
      yield events;
      after = events.at(-1).seq;
    }
  }

  async loadThrough(through) {
    const loaded = [];
    for await (const page of this.pages(Math.max(0, through - WINDOW), through)) loaded.push(...page);
    this.events = loaded.concat(this.events);
  }

  async follow(onEvent, onLiveText) {
    while (!this.signal.aborted && this.events.at(-1).event.type !== "TaskEnded") {
      // A browser allows six connections to a host, so a hidden tab gives its own up.
      const hidden = new AbortController();
      const signal = AbortSignal.any([this.signal, hidden.signal]);
      document.addEventListener("visibilitychange", () => hidden.abort(), { signal });
      try {
        if (!document.hidden) await this.#watch(signal, onEvent, onLiveText);
      } catch {
        // The page's polls report the cause, and the next watch resumes from the last event.
        dispatchEvent(new Event("changed"));
      }
      await pause(RETRY_MS, signal);
      hidden.abort();
    }
  }

  async #watch(signal, onEvent, onLiveText) {
    const query = { after: this.events.at(-1).seq, live_text: true };
    const response = await request(taskPath(this.id, "/watch"), { query, signal });
    for await (const [name, data] of serverSentEvents(response)) {
      if (name === "live_text") onLiveText(data);
      else if (name === "message") {
        this.events.push(data);
        onEvent(data);
      }
    }
  }
}
