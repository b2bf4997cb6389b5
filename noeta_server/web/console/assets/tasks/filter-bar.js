// The controls above the list of tasks. Each changes only its own part of the filter.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { describe, FLAGS, isOn, STATUSES, withLabel } from "./filter.js";
import { periodControls } from "./period.js";
import { searchBox } from "./search.js";

const TYPING_MS = 250;
const OPEN = ["ready", "running", "waiting"];
// These come only from links, and have no control but their chip.
const FROM_LINKS = ["id", "parent_id", "root_id"];

function statusMenu(filter, change) {
  const chosen = (filter.status ?? []).toSorted().join(", ");
  const choices = new Map([["", "Any status"], [OPEN.join(", "), "not ended"], ...STATUSES.map((status) => [status, status])]);
  if (!choices.has(chosen)) choices.set(chosen, chosen);
  const options = [...choices].map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  return h("select", { "aria-label": "Status", onchange: ({ target }) => change({ status: target.value.split(", ") }) }, options);
}

function labelInput(filter, change) {
  const input = h("input", { placeholder: "Label: key=value", "aria-label": "Label", enterkeyhint: "done" });
  input.addEventListener("input", () => input.setCustomValidity(""));
  input.addEventListener("change", () => {
    try {
      if (input.value.trim()) change({ label: withLabel(filter.label, input.value.trim()) });
      input.value = "";
    } catch (error) {
      input.setCustomValidity(error.message);
      input.reportValidity();
    }
  });
  return input;
}

function chipsOf(filter, change) {
  const chip = (text, changes) =>
    h("button.chip", { type: "button", "aria-label": `Remove ${text}`, onclick: () => change(changes) }, h("span.one-line", text), "×");
  // The search box has room for only one of the two.
  const others = [...FROM_LINKS, ...(filter.text ? ["id_prefix"] : [])].filter((name) => filter[name]);
  return [
    filter.label?.map((pair) => chip(pair, { label: filter.label.filter((other) => other !== pair) })),
    others.map((name) => chip(describe(name, filter[name]), { [name]: "" })),
  ];
}

// Offers the names that the store knows. Any other may be typed, so a failure here costs nothing.
function suggestions(signal) {
  const [agents, versions] = ["agent", "version"].map((name) => h("datalist", { id: `known-${name}` }));
  const offer = (list, names) => fill(list, [...new Set(names)].filter(Boolean).map((value) => h("option", { value })));
  get("versions", { page_size: 1000 }, signal).then(
    ({ versions: known = [] }) => (offer(agents, known.map((each) => each.agent)), offer(versions, known.map((each) => each.version))),
    () => {},
  );
  return [agents, versions];
}

// `change` sets parts of `filter`. `settle` applies whatever is still being typed, and `refresh` follows a change.
export function filterBar(signal, filter, change) {
  const waiting = new Set();
  let timer, applied;
  function settle() {
    clearTimeout(timer);
    applied = Promise.all([applied, ...[...waiting].map((apply) => apply())]);
    waiting.clear();
    return applied;
  }
  function afterTyping(element, apply) {
    element.addEventListener("input", () => {
      waiting.add(apply);
      clearTimeout(timer);
      timer = setTimeout(settle, TYPING_MS);
    });
    return element;
  }
  function named(name, label) {
    const input = h("input", { placeholder: label, "aria-label": label, value: filter[name], list: `known-${name}`, autocapitalize: "off" });
    return afterTyping(input, () => change({ [name]: input.value.trim() }));
  }
  function check(name) {
    const onchange = ({ target }) => change({ [name]: target.checked && "true" });
    return h("label", h("input", { type: "checkbox", checked: isOn(filter[name]), onchange }), FLAGS[name]);
  }

  const [period, range] = periodControls(filter, change);
  const chips = h("div.actions.chips");
  const clear = h("a", { href: "#/tasks" }, "Clear filters");
  const element = h(
    "div.finder",
    { role: "search" },
    h(
      "div.fields",
      afterTyping(...searchBox(signal, filter, change)),
      [statusMenu(filter, change), period, named("agent", "Agent"), named("version", "Version"), labelInput(filter, change)],
    ),
    range,
    h("div.actions.checks", Object.keys(FLAGS).map(check), chips, clear),
    suggestions(signal),
  );
  function refresh() {
    fill(chips, chipsOf(filter, change));
    clear.hidden = !Object.keys(filter).length;
  }
  refresh();
  return { element, settle, refresh };
}
