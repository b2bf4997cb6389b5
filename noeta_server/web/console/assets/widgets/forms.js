// Forms and dialogs.

import { fill, h } from "../core/dom.js";

export const field = (label, control) => h("label.field", h("span", label), control);

// A place for an error, and the function that puts one there.
export function problem() {
  const element = h("p.problem", { role: "alert" });
  return [element, (message) => element.textContent !== message && fill(element, message)];
}

// A form that runs `act(fields, button's value)` once at a time. A failure is shown, and the input kept.
export function form(selector, act, ...children) {
  const [error, report] = problem();
  const element = h(selector, children, error);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    report("");
    try {
      await act(new FormData(element), event.submitter?.value);
    } catch (failure) {
      report(failure.message);
    }
    element.ariaBusy = null;
  });
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.target.matches("button")) return;
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      element.querySelector("button.primary")?.click();
    } else if (event.target.matches("input.note")) event.preventDefault();
  });
  return element;
}

export function dialog(title, ...children) {
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, h("h2", title), children);
  document.body.append(element);
  element.showModal();
  return element;
}

export function formDialog(title, verb, act, ...children) {
  const close = h("button", { type: "button", onclick: () => element.close() }, "Close");
  const submit = async (fields) => {
    await act(fields);
    element.close();
  };
  const element = dialog(title, form("form.stack", submit, children, h("div.actions", h("button.primary", verb), close)));
}

// Asks before `act()` does something that cannot be undone. The focus starts on the safe button, so a stray Enter
// does no harm. A failure is shown in the dialog, which stays open.
export function confirmation(title, verb, explanation, act) {
  const back = h("button", { type: "button", autofocus: true, onclick: () => element.close() }, "Go back");
  const submit = async () => {
    await act();
    element.close();
  };
  const buttons = h("div.actions", back, h("button.danger", verb));
  // The second half of the double click that opened the dialog may land on either button.
  buttons.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  const element = dialog(title, form("form.stack", submit, h("div", explanation), buttons));
  return element;
}
