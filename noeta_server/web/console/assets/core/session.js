// The secret that the console calls with: a session's, or a token. It is never a cookie, so a browser adds it
// to no other page's requests.

// Each tab keeps a secret of its own, so signing in elsewhere never changes whom it acts as. The one in local storage
// is only what a new tab starts with.
const KEY = "noeta.token";
const signOuts = new BroadcastChannel("noeta.sign-outs");

let current = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
if (current) sessionStorage.setItem(KEY, current);

export const token = () => current;

export function signIn(secret) {
  current = secret;
  for (const storage of [sessionStorage, localStorage]) storage.setItem(KEY, secret);
}

function forget(reason) {
  if (localStorage.getItem(KEY) === current) localStorage.removeItem(KEY);
  sessionStorage.removeItem(KEY);
  current = null;
  dispatchEvent(new CustomEvent("signedout", { detail: reason }));
}

// Signs out this tab, and every other that has the same secret.
export function signOut(reason = "") {
  signOuts.postMessage({ secret: current, reason });
  forget(reason);
}

signOuts.addEventListener("message", ({ data }) => data.secret === current && forget(data.reason));

// Reads `#name=SECRET`, and takes it out of the address so that neither a reload nor the history has it.
export function takeFromAddress(name) {
  const secret = location.hash.startsWith(`#${name}=`) && new URLSearchParams(location.hash.slice(1)).get(name);
  if (secret) history.replaceState(null, "", `${location.pathname}#/tasks`);
  return secret;
}
