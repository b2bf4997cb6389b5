// A log as it is stored: one line for each event, which unfolds into its JSON.

import { exact } from "../content/blocks.js";
import { may } from "../core/caller.js";
import { h } from "../core/dom.js";
import { clip, clock } from "../core/format.js";
import { entries, pretty, stringify } from "../core/json.js";
import { forkButton } from "../tasks/starting.js";

export class RawEvents {
  element = h("div.card.raw");

  constructor(log) {
    this.id = log.id;
  }

  add(recorded) {
    const { type, extension, kind } = recorded.event;
    const rest = Object.fromEntries(entries(recorded.event).slice(extension ? 3 : 1));
    const summary = h(
      "summary.item",
      h("span.seq.muted", recorded.seq),
      h("span.muted", clock(recorded.at)),
      h("strong", extension ? `${extension}/${kind}` : type),
      h("span.grow.muted", clip(stringify(rest), 160)),
    );
    const details = h("details.mono", summary);
    details.addEventListener("toggle", () => details.append(exact(pretty(recorded))), { once: true });
    this.element.append(h("div.line", details, may("write") && forkButton(this.id, recorded.seq)));
  }
}
