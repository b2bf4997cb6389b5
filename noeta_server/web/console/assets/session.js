// The token. It is never a cookie, so a browser adds it to no other page's requests.

const KEY = "noeta.token";

export const token = () => localStorage.getItem(KEY);
export const signIn = (secret) => localStorage.setItem(KEY, secret);

export function signOut(reason = "") {
  localStorage.removeItem(KEY);
  dispatchEvent(new CustomEvent("signedout", { detail: reason }));
}

export function takeTokenFromLink() {
  const secret = location.hash.startsWith("#token=") && new URLSearchParams(location.hash.slice(1)).get("token");
  if (!secret) return;
  signIn(secret);
  history.replaceState(null, "", `${location.pathname}#/tasks`);
}
