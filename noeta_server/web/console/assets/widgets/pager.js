// The buttons that turn a list's pages. The API only leads forwards, so the way back is the tokens of the earlier pages.

import { remember, view } from "../core/address.js";
import { fill, h } from "../core/dom.js";

// Two places to keep those tokens. In the address, the last `page_token` is that of the page that is shown.
export const inAddress = {
  read: () => view().parameters.getAll("page_token").filter(Boolean),
  write: (tokens) => remember({ page_token: tokens }),
};

export function inMemory() {
  let kept = [];
  return { read: () => kept, write: (tokens) => (kept = tokens) };
}

// Returns the element, and the function that tells it the token of the next page.
export function pager(trail, onTurn) {
  let next;
  const button = (label, tokens) => h("button", { onclick: () => (trail.write(tokens()), show(), onTurn()) }, label);
  const first = button("First page", () => []);
  const back = button("Previous page", () => trail.read().slice(0, -1));
  const forward = button("Next page", () => [...trail.read(), next]);
  const place = h("span.muted");
  const element = h("div.actions.pager", place, first, back, forward);

  function show(token) {
    next = token;
    const earlier = trail.read().length;
    fill(place, `Page ${earlier + 1}`);
    first.hidden = earlier < 2;
    back.disabled = !earlier;
    forward.disabled = !next;
    element.hidden = !earlier && !next;
  }
  show();
  return [element, show];
}
