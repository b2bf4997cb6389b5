// What has become of each task of a run's waves: from the run's log, and from the tasks themselves where that is silent.

import { get, taskPath } from "../core/api.js";
import { clip } from "../core/format.js";
import { ended } from "../widgets/labels.js";

const PAGE = 1000;
const INPUT_CHARS = 200;

export class WaveLog {
  waves = [];
  #byCall = new Map();
  // The newest child of each planned task, since a later wave may adopt it.
  #childOf = new Map();
  // How each child ended, as {status, error}.
  #ends = new Map();
  #through = 0;
  #reportedThrough = 0;
  #runEnded = false;
  // What the run was like when its children were last looked up.
  #lookedUpAt;

  constructor(id, signal) {
    this.id = id;
    this.signal = signal;
  }

  // Returns whether anything may have changed.
  async catchUp() {
    if (!this.#runEnded) await this.#readLog();
    const grew = this.#through > this.#reportedThrough;
    const lookedUp = await this.#lookUpChildren(grew);
    this.#reportedThrough = this.#through;
    return lookedUp || grew;
  }

  isOver(wave) {
    return Boolean(wave.settled || wave.replaced || this.#runEnded);
  }

  // One {index, id, input, state, reason, late} for each task of the plan. A late one ended without the wave taking in its result.
  tasksOf(wave) {
    const over = this.isOver(wave);
    return Array.from({ length: wave.size }, (_, index) => {
      const { id, taken, retrying } = wave.tasks[index] ?? {};
      if (!id) return { index, state: "unstarted" };
      const end = taken ?? (retrying && !over ? undefined : this.#ends.get(id));
      return { index, id, input: wave.inputs[index], state: end?.status ?? "running", reason: end?.error, late: over && !taken && !retrying };
    });
  }

  async #readLog() {
    for (;;) {
      const { events } = await get(taskPath(this.id, "/events"), { after: this.#through, limit: PAGE }, this.signal);
      if (!events.length) return;
      for (const recorded of events) this.#fold(recorded);
      this.#through = events.at(-1).seq;
    }
  }

  #fold({ seq, event: { type, items, extension, kind, data = {} } }) {
    if (type === "TaskEnded") this.#runEnded = true;
    else if (type === "InputTaken") for (const { body } of items) this.#takeItem(body);
    if (extension !== "workflow") return;
    if (kind === "wave_planned" && !data.offset) {
      this.waves.push({ seq, call: data.call, name: data.name, size: data.size ?? 0, tasks: [], inputs: [] });
      this.#byCall.set(data.call, this.waves.at(-1));
    } else if (kind === "stream_invalidated") {
      for (const each of this.waves) each.replaced ||= data.calls ? data.calls.includes(each.call) : each.seq >= data.from_seq;
    }
    // The records of concurrent waves interleave. In a log with no numbers, each belongs to the newest wave.
    const wave = this.#byCall.get(data.call);
    if (wave) this.#foldIntoWave(wave, kind, data);
  }

  #foldIntoWave(wave, kind, data) {
    if (kind === "wave_planned") {
      for (const { task_id, input = "" } of data.tasks ?? []) {
        wave.tasks.push({ id: this.#childOf.get(task_id) });
        wave.inputs.push(clip(input, INPUT_CHARS));
      }
    } else if (kind === "wave_dispatched") {
      for (const { index = 0, task_id, child_id } of data.attempts ?? []) {
        wave.tasks[index] = { id: child_id };
        this.#childOf.set(task_id, child_id);
      }
    } else if (kind === "wave_task_settled") {
      const { index = 0, child_id } = data.attempt;
      const end = { status: data.status, error: this.#ends.get(child_id)?.error };
      this.#ends.set(child_id, end);
      wave.tasks[index] = { id: child_id, taken: data.will_retry ? undefined : end, retrying: data.will_retry };
    } else if (kind === "wave_settled") wave.settled = data;
  }

  #takeItem({ kind, child_id, status, error }) {
    if (kind === "child_ended") this.#ends.set(child_id, { status, error });
    else if (kind === "child_retried") {
      this.#ends.delete(child_id);
      // A wave that has settled keeps its results, since the workflow has been given them.
      for (const wave of this.waves.filter((each) => !each.settled)) {
        const index = wave.tasks.findIndex((task) => task?.id === child_id);
        if (index >= 0) wave.tasks[index] = { id: child_id };
      }
    }
  }

  // The log hears nothing of the children that end after their run, or while it has no runner.
  async #lookUpChildren(logGrew) {
    const unheard = new Set(this.waves.flatMap((wave) => wave.tasks.filter((task) => task.id && !this.#ends.has(task.id)).map((task) => task.id)));
    if (!unheard.size) return false;
    if (!this.#runEnded) {
      if (logGrew && this.#lookedUpAt) return false;
      const { last_seq, unread } = await get(taskPath(this.id), {}, this.signal);
      const unchanged = this.#lookedUpAt === `${last_seq} ${unread}`;
      this.#lookedUpAt = `${last_seq} ${unread}`;
      if (!unread || unchanged) return false;
    }
    let page_token;
    do {
      const page = await get("tasks", { parent_id: this.id, newest_only: true, page_size: PAGE, page_token }, this.signal);
      for (const task of page.tasks) {
        const id = task.first_id ?? task.id;
        if (unheard.delete(id) && ended(task)) this.#ends.set(id, { status: task.status, error: task.error });
      }
      page_token = page.next_page_token;
    } while (page_token && unheard.size);
    // A log can be imported without its children.
    if (this.#runEnded) for (const id of unheard) this.#ends.set(id, { status: "unknown" });
    return true;
  }
}
