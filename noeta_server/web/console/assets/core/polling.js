// Keeps a view fresh while its tab is in sight, and says when the store is out of reach.

import { answeredAt, Unreachable } from "./api.js";

const INTERVAL_MS = 2000;
const LEAST_GAP_MS = 200;
const SILENCE_MS = 5000;

export function pause(ms, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", done);
  });
}

// Runs `refresh` until `signal` aborts: on a timer, and at once after a "changed" event on the window.
export async function poll(signal, refresh, report = () => {}, leastGapMs = LEAST_GAP_MS, intervalMs = INTERVAL_MS) {
  const offline = document.getElementById("offline");
  let wake;
  addEventListener("changed", () => wake.abort(), { signal });
  document.addEventListener("visibilitychange", () => wake.abort(), { signal });
  while (!signal.aborted) {
    wake = new AbortController();
    // A frozen store refuses nothing. It is told from one slow query by answering no other request either.
    const watch = setInterval(() => performance.now() - answeredAt >= SILENCE_MS && (offline.hidden = false), SILENCE_MS);
    try {
      if (!document.hidden) {
        const began = performance.now();
        await refresh();
        if (answeredAt >= began) offline.hidden = true;
        report("");
      }
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Unreachable) offline.hidden = false;
      else report(error.message);
    } finally {
      clearInterval(watch);
    }
    await pause(leastGapMs, signal);
    await pause(intervalMs - leastGapMs, wake.signal);
  }
}
