// Requests to the HTTP API.

import { parse, stringify } from "./json.js";
import { signOut, token } from "./session.js";

// A failure that trying again may cure.
export class Unreachable extends Error {}

export const taskPath = (id, rest = "") => `tasks/${encodeURIComponent(id)}${rest}`;

export async function request(path, { query = {}, secret = token(), headers, ...options } = {}) {
  // A list repeats its name.
  const search = new URLSearchParams(Object.entries(query).flatMap(([name, values]) => [values].flat().filter(Boolean).map((value) => [name, value])));
  let response;
  try {
    headers = { Authorization: `Bearer ${secret}`, ...headers };
    response = await fetch(`v1/${path}?${search}`, { ...options, headers, cache: "no-store" });
  } catch (error) {
    throw options.signal?.aborted ? error : new Unreachable("The store cannot be reached.");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const message = body.error?.message ?? `The store answered with status ${response.status}.`;
  if (response.status === 401 && secret === token()) {
    signOut(secret.startsWith("noeta_session.") ? message : "The store does not accept that token.");
  }
  throw response.status >= 502 || response.status === 429 ? new Unreachable(message) : new Error(message);
}

async function read(response) {
  const text = await response.text().catch(() => {
    throw new Unreachable("The store's answer was cut short.");
  });
  return parse(text);
}

export const get = async (path, query, signal) => read(await request(path, { query, signal }));

// Exchanges a sign-in link's secret for that of a session.
export const redeem = async (secret) => (await read(await request("session", { method: "POST", secret }))).secret;

// A write that got no answer may have happened, so sending it again uses the same key.
const unanswered = new Map();

export async function post(path, content = {}) {
  const body = stringify(content);
  const key = unanswered.get(path + body) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  unanswered.delete(path + body);
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  try {
    const result = await read(await request(path, { method: "POST", headers, body }));
    dispatchEvent(new Event("changed"));
    return result;
  } catch (error) {
    if (error instanceof Unreachable) unanswered.set(path + body, key);
    throw error;
  }
}

export const postToInbox = (id, body) => post(taskPath(id, "/inbox"), body);
