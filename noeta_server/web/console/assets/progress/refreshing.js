// Keeps a tab of the task page fresh, but only while it is the one that is shown.

import { fill, h } from "../core/dom.js";
import { poll } from "../core/polling.js";
import { loading } from "../widgets/labels.js";

const LEAST_GAP_MS = 500;

// Returns the tab's element. `content` appears once `refresh` has first succeeded.
export function refreshing(signal, refresh, content) {
  const [problem, body] = [h("p.problem"), h("div.stack", loading())];
  const element = h("div.stack", problem, body);
  let loaded = false;
  async function refreshIfShown() {
    if (loaded && !element.isConnected) return;
    await refresh();
    if (!loaded) fill(body, content);
    loaded = true;
  }
  poll(signal, refreshIfShown, (message) => fill(problem, message), LEAST_GAP_MS);
  return element;
}

// Has every view look again now.
export const refreshNow = () => dispatchEvent(new Event("changed"));
