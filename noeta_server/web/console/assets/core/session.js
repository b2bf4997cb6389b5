// The secret that the console calls with: a session's, or a token. It is never a cookie, so a browser adds it
// to no other page's requests.

const KEY = "noeta.token";

export const token = () => localStorage.getItem(KEY);
export const signIn = (secret) => localStorage.setItem(KEY, secret);

export function signOut(reason = "") {
  localStorage.removeItem(KEY);
  dispatchEvent(new CustomEvent("signedout", { detail: reason }));
}

// Reads `#name=SECRET`, and takes it out of the address so that neither a reload nor the history has it.
export function takeFromAddress(name) {
  const secret = location.hash.startsWith(`#${name}=`) && new URLSearchParams(location.hash.slice(1)).get(name);
  if (secret) history.replaceState(null, "", `${location.pathname}#/tasks`);
  return secret;
}
