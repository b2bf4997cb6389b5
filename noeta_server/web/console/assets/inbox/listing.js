// Reads the first tasks or requests of a listing, over as many pages as that takes.

import { get } from "../core/api.js";

const LARGEST_PAGE = 1000;

// A child's failure is its parent's to deal with, so only roots are listed.
export const FAILED_TASKS = { status: "failed", roots_only: true, newest_only: true, undismissed: true };

export async function list({ path = "tasks", query }, most, signal) {
  const found = [];
  let page_token;
  do {
    const page = await get(path, { ...query, page_size: Math.min(most - found.length, LARGEST_PAGE), page_token }, signal);
    found.push(...(page.requests ?? page.tasks));
    page_token = page.next_page_token;
  } while (page_token && found.length < most);
  return { found, more: Boolean(page_token) };
}
