// Whether an agent is in a turn, and which messages wait for the next. A message enters the log as soon as a
// runner sees it, which may be long before the model does.

const WORK = ["ModelCalled", "ModelReplied", "ToolStarted", "ToolFinished"];

export class Turn {
  // There is something to stop.
  open = false;
  // The messages that wait, as inbox items.
  queued = [];
  // Later messages wait, unless they steer.
  #full = false;

  // Returns the messages that reach the model with this event.
  add({ event }) {
    if (event.type === "InputTaken") return event.items.flatMap((item) => this.#take(item));
    if (WORK.includes(event.type)) this.open = this.#full = true;
    else if (event.type === "TaskCreated") this.#reset();
    else if (event.type === "Waiting" && event.on === "input") return this.#next();
    // A one-shot task that has answered waits for its background children with no call open.
    else if (event.type === "Waiting" && event.on === "children") this.open = Boolean(event.detail);
    else if (event.extension === "core" && ["turn_stopped", "turn_failed", "turn_done"].includes(event.kind)) this.open = false;
    return [];
  }

  #reset() {
    this.open = this.#full = false;
    return this.queued.splice(0);
  }

  #take(item) {
    const { kind, when, own_turn } = item.body;
    if (kind === "retry") this.open = true;
    if (kind !== "message") return [];
    if (when !== "now" && (this.#full || this.queued.length || (own_turn && this.open))) {
      this.queued.push(item);
      return [];
    }
    this.open = true;
    this.#full ||= Boolean(own_turn);
    return [item];
  }

  #next() {
    return this.#reset().flatMap((item) => this.#take(item));
  }
}
