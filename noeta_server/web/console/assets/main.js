// Picks the page for the address, and runs the bar above it.

import { view } from "./core/address.js";
import { get, redeem, request, Unreachable } from "./core/api.js";
import { loadCaller } from "./core/caller.js";
import { fill, h } from "./core/dom.js";
import { poll } from "./core/polling.js";
import { signIn, signOut, takeFromAddress, token } from "./core/session.js";
import { runnersPage } from "./fleet/runners.js";
import { schedulesPage } from "./fleet/schedules.js";
import { inboxPage } from "./inbox/page.js";
import { overviewPage } from "./overview/page.js";
import { onKey, showKeys } from "./shell/keys.js";
import { taskPage } from "./task/page.js";
import { tasksPage } from "./tasks/page.js";
import { newTask } from "./tasks/starting.js";
import { field, form } from "./widgets/forms.js";
import { empty, refreshTimes } from "./widgets/labels.js";

const PAGES = { tasks: tasksPage, inbox: inboxPage, overview: overviewPage, runners: runnersPage, schedules: schedulesPage };
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let leaving = new AbortController();
// The secret whose caller is loaded.
let callerOf;

function signInPage(reason) {
  const submit = (fields) => {
    const secret = fields.get("token").trim();
    if (!/^[!-~]+$/.test(secret)) throw new Error("A token has no spaces, and only ASCII characters.");
    signIn(secret);
    route();
  };
  return form(
    "form.card.stack.sign-in",
    submit,
    h("h1", "Sign in"),
    h("p.muted", "Open the link that noeta console prints, or paste a token."),
    field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" })),
    h("button.primary", "Sign in"),
    h("p.problem", reason),
  );
}

async function countRequests(signal) {
  const [asked, blocked] = await Promise.all([get("pending", { page_size: 20 }, signal), get("tasks", { blocked: true, page_size: 20 }, signal)]);
  const waiting = asked.requests.length + blocked.tasks.length;
  const count = `${waiting}${asked.next_page_token || blocked.next_page_token ? "+" : ""}`;
  fill(byId("waiting"), count).hidden = !waiting;
  document.title = waiting ? `(${count}) Noeta` : "Noeta";
}

// A link that fails leaves an earlier session as it was.
async function followLink(link) {
  let problem = "";
  try {
    if (!/^noeta_link\.[\w-]+$/.test(link)) throw new Error("This sign-in link is damaged; run noeta console to get another");
    signIn(await redeem(link));
  } catch (error) {
    problem = error instanceof Unreachable ? `${error.message} Open the link again, or run noeta console` : error.message;
  }
  route(problem);
}

function endSession() {
  // The browser forgets the secret even if the store cannot be told.
  request("session", { method: "DELETE", keepalive: true }).catch(() => {});
  signOut();
}

function route(reason) {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const link = takeFromAddress("link");
  if (link) return followLink(link);
  const secret = takeFromAddress("token");
  if (secret) signIn(secret);
  fill(byId("notice"), reason && `${reason}. You are still signed in as before.`).hidden = !(reason && token());
  document.querySelector("dialog")?.close();
  document.body.classList.toggle("signed-out", !token());
  if (!token()) return fill(main, signInPage(reason)).querySelector("input").focus();

  let shown = callerOf === token();
  if (shown) showPage(signal);
  poll(signal, async () => {
    if (!shown) {
      await loadCaller(signal);
      callerOf = token();
      showPage(signal);
      shown = true;
    }
    await countRequests(signal);
  });
}

function showPage(signal) {
  const { page, id, parameters } = view();
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#/${page}` ? "page" : null;
  if (page === "tasks" && id) fill(main, taskPage(signal, id, parameters));
  else if (Object.hasOwn(PAGES, page)) fill(main, PAGES[page](signal, parameters));
  else fill(main, empty("There is no such page", "Pick one above."));
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

function setTheme(theme) {
  localStorage.setItem("noeta.theme", theme);
  document.documentElement.dataset.theme = theme;
  fill(byId("theme"), `Theme: ${theme}`);
}

const NEXT_THEME = { auto: "light", light: "dark", dark: "auto" };
byId("theme").addEventListener("click", () => setTheme(NEXT_THEME[document.documentElement.dataset.theme]));
byId("keys").addEventListener("click", showKeys);
byId("new-task").addEventListener("click", newTask);
byId("sign-out").addEventListener("click", endSession);
addEventListener("keydown", onKey);
addEventListener("hashchange", () => route());
addEventListener("signedout", (event) => route(event.detail));
setInterval(refreshTimes, 5000);
setTheme(localStorage.getItem("noeta.theme") ?? "auto");
route();
