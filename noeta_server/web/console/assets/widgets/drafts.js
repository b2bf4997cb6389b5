// Keeps what a person has typed or ticked in a form, so that it outlasts a reload or a visit to another page.

import { caller } from "../core/caller.js";

const keyOf = (name) => `noeta.draft.${caller.namespace}.${caller.name}.${name}`;
const isTicked = (control) => control.type === "checkbox" || control.type === "radio";

// Restores the named controls of `form`. Returns the function that forgets the draft.
export function keepDraft(form, name) {
  const key = keyOf(name);
  const controls = () => [...form.querySelectorAll("input[name], textarea[name], select[name]")];
  const saved = JSON.parse(sessionStorage.getItem(key));
  if (saved) {
    const values = new URLSearchParams(saved);
    for (const control of controls()) {
      if (isTicked(control)) control.checked = values.has(control.name, control.value);
      else if (values.has(control.name)) control.value = values.get(control.name);
    }
  }
  form.addEventListener("input", () => sessionStorage.setItem(key, JSON.stringify([...new FormData(form)])));
  return () => sessionStorage.removeItem(key);
}
