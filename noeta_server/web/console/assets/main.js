// Picks the page for the address, and runs the bar above it.

import { view } from "./core/address.js";
import { redeem, request, Unreachable } from "./core/api.js";
import { caller, loadCaller } from "./core/caller.js";
import { fill, h } from "./core/dom.js";
import { poll } from "./core/polling.js";
import { signIn, signOut, takeFromAddress, token } from "./core/session.js";
import { runnersPage } from "./fleet/runners.js";
import { schedulesPage } from "./fleet/schedules.js";
import { inboxPage } from "./inbox/page.js";
import { countWaiting } from "./inbox/sources.js";
import { overviewPage } from "./overview/page.js";
import { hideCaller, mayOpen, nextTheme, setTheme, showCaller, showCount } from "./shell/bar.js";
import { onKey, showKeys } from "./shell/keys.js";
import { taskPage } from "./task/page.js";
import { tasksPage } from "./tasks/page.js";
import { newTask } from "./tasks/starting.js";
import { field, form } from "./widgets/forms.js";
import { empty, loading, refreshTimes } from "./widgets/labels.js";

const PAGES = { tasks: tasksPage, inbox: inboxPage, overview: overviewPage, runners: runnersPage, schedules: schedulesPage };
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
// A busy task announces a change at every event, and the count need not follow each one.
const COUNT_GAP_MS = 1000;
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
    h("p.muted", "Open the link that ", h("code.mono", "noeta console"), " prints, or paste a token."),
    field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" })),
    h("button.primary", "Sign in"),
    h("p.problem", reason),
  );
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
  if (callerOf !== token()) callerOf = undefined;
  let shown = callerOf === token();
  // Nothing of the earlier caller stays, since its buttons would now act under another name.
  if (!shown) {
    hideCaller();
    showCount("");
  }
  if (!token()) return fill(main, signInPage(reason)).querySelector("input").focus();

  if (shown) showPage(signal);
  else fill(main, loading());
  async function refresh() {
    if (!shown) {
      await loadCaller(signal);
      callerOf = token();
      showPage(signal);
      shown = true;
    }
    showCount(await countWaiting(signal));
  }
  poll(signal, refresh, undefined, COUNT_GAP_MS);
}

function showPage(signal) {
  const { page, id, parameters } = view();
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#/${page}` ? "page" : null;
  showCaller();
  if (!mayOpen(page)) fill(main, empty("This page is not for your role", `You are signed in as ${caller.name}, with the role ${caller.role}.`));
  else if (page === "tasks" && id) fill(main, taskPage(signal, id, parameters));
  else if (Object.hasOwn(PAGES, page)) fill(main, PAGES[page](signal, parameters));
  else fill(main, empty("There is no such page", "Pick one above."));
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

byId("theme").addEventListener("click", nextTheme);
byId("keys").addEventListener("click", showKeys);
byId("new-task").addEventListener("click", newTask);
byId("sign-out").addEventListener("click", endSession);
addEventListener("keydown", onKey);
addEventListener("hashchange", () => route());
addEventListener("signedout", (event) => route(event.detail));
setInterval(refreshTimes, 5000);
setTheme();
route();
