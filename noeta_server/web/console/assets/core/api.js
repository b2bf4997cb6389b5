// Requests to the HTTP API.

import { parse, stringify } from "./json.js";
import { plainWords } from "./refusals.js";
import { signOut, token } from "./session.js";

// A failure that trying again may cure.
export class Unreachable extends Error {}

// The store said no. `reason` is its name for the cause, such as "ALREADY_ANSWERED".
export class Refused extends Error {
  constructor(message, reason) {
    super(message);
    this.reason = reason;
  }
}

// A frozen store keeps its connections open, so only a time limit ends the wait. A retry may rightly take 20 seconds.
const PATIENCE_MS = 45_000;

// When the store last answered anything, by `performance.now()`.
export let answeredAt = 0;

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
  if (response.ok) {
    answeredAt = performance.now();
    return response;
  }
  const body = await response.json().catch(() => ({}));
  const reason = body.error?.reason;
  const message = plainWords(body.error ?? {}) ?? `The store answered with status ${response.status}.`;
  if (response.status === 401 && secret === token()) {
    signOut(secret.startsWith("noeta_session.") ? message : "The store does not accept that token.");
  }
  throw response.status >= 502 || response.status === 429 ? new Unreachable(message) : new Refused(message, reason);
}

// Sends a request, and reads its whole answer as JSON.
async function exchange(path, { signal, ...options }) {
  const limit = AbortSignal.timeout(PATIENCE_MS);
  try {
    const response = await request(path, { ...options, signal: signal ? AbortSignal.any([signal, limit]) : limit });
    const text = await response.text().catch(() => {
      throw new Unreachable("The store's answer was cut short.");
    });
    return parse(text);
  } catch (error) {
    throw limit.aborted ? new Unreachable("The store did not answer in time.") : error;
  }
}

export const get = (path, query, signal) => exchange(path, { query, signal });

// Exchanges a sign-in link's secret for that of a session.
export const redeem = async (secret) => (await exchange("session", { method: "POST", secret })).secret;

// A write that got no answer may have happened, so sending it again uses the same key.
const unanswered = new Map();

async function write(method, path, content) {
  const body = stringify(content);
  const key = unanswered.get(path + body) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  unanswered.delete(path + body);
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  try {
    const result = await exchange(path, { method, headers, body });
    dispatchEvent(new Event("changed"));
    return result;
  } catch (error) {
    if (error instanceof Unreachable) unanswered.set(path + body, key);
    throw error;
  }
}

export const post = (path, content = {}) => write("POST", path, content);
export const put = (path, content) => write("PUT", path, content);
export const postToInbox = (id, body) => post(taskPath(id, "/inbox"), body);
