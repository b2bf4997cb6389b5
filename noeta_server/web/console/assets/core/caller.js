// Who is signed in, and what that role may do. The store decides; this only keeps pages from offering what it would refuse.

import { get } from "./api.js";

const ROLES = { read: ["read", "client", "admin"], write: ["client", "admin"], administer: ["admin"] };

export let caller = {};

export async function loadCaller(signal) {
  caller = await get("session", {}, signal);
}

export const may = (action) => ROLES[action].includes(caller.role);
