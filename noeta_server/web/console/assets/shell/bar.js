// The bar above every page: who is signed in, what that role may open, and the theme.

import { caller, may } from "../core/caller.js";
import { fill, h } from "../core/dom.js";

const NEXT_THEME = { auto: "light", light: "dark", dark: "auto" };
const byId = (id) => document.getElementById(id);

export const hideCaller = () => fill(byId("who"));

export function showCaller() {
  const { name, role, namespace } = caller;
  fill(byId("who"), h("strong", name), h("small.muted", `${role} · ${namespace}`));
  byId("who").title = `Signed in as ${name}, with the role ${role}, in the namespace ${namespace}`;
  for (const control of document.querySelectorAll("#top [data-needs]")) control.hidden = !may(control.dataset.needs);
}

export const mayOpen = (page) => may("read") && !document.querySelector(`#top nav a[href="#/${CSS.escape(page)}"]`)?.hidden;

export function showCount(count) {
  fill(byId("waiting"), count);
  document.title = count ? `(${count}) Noeta` : "Noeta";
}

export function setTheme(theme = localStorage.getItem("noeta.theme") ?? "auto") {
  localStorage.setItem("noeta.theme", theme);
  document.documentElement.dataset.theme = theme;
  fill(byId("theme"), `Theme: ${theme}`);
}

export const nextTheme = () => setTheme(NEXT_THEME[document.documentElement.dataset.theme]);
