// The search box, which takes words or the start of an id.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";

const LEAST_ID_CHARS = 4;
// A shorter text, such as an order's number, often starts some id by chance.
const SURE_ID_CHARS = 8;

// The filters that the text may stand for, the likeliest first.
async function meanings(text, signal) {
  const asWords = { text, id_prefix: "" };
  if (text.length < LEAST_ID_CHARS || /\s/.test(text)) return [asWords];
  // A link shows a successor as the start of its id and its count.
  const asId = { text: "", id_prefix: text.replace(/^([0-9a-f]{4,31})\.\d+$/, "$1") };
  // If the store refuses or is out of reach, the list itself says so.
  const finds = (query) => get("tasks", { ...query, page_size: 1 }, signal).then(({ tasks }) => tasks.length, () => 0);
  if (!(await finds(asId))) return [asWords];
  if (!(await finds(asWords))) return [asId];
  return text.length < SURE_ID_CHARS ? [asWords, asId] : [asId, asWords];
}

// Returns the element, and the function that applies what has been typed.
export function searchBox(signal, filter, change) {
  const value = filter.text ?? filter.id_prefix;
  const input = h("input", { type: "search", placeholder: "Words of the first message, or an id", "aria-label": "Search", value });
  const other = h("span.other-meaning");

  function choose([chosen, second]) {
    change(chosen);
    const onclick = () => choose([second, chosen]);
    fill(other, second && h("button.quiet", { type: "button", onclick }, second.text ? "Search as a word" : "Search as an id"));
  }

  async function apply() {
    const typed = input.value;
    const found = await meanings(typed.trim(), signal);
    if (typed === input.value) choose(found);
  }
  return [h("div.search", input, other), apply];
}
