// Finds the task that an address means by the start of its id, by the rules of the command line.

import { get, taskPath, Unreachable } from "../core/api.js";

export const SHOWN = 5;

const split = (id) => id.match(/^(.*?)(?:\.(\d+))?$/s).slice(1);
const startingWith = async (id_prefix, signal) => (await get("tasks", { id_prefix, newest_only: true, page_size: SHOWN + 1 }, signal)).tasks;

async function withWholeId(id, signal) {
  try {
    return [await get(taskPath(id), {}, signal)];
  } catch (error) {
    if (error instanceof Unreachable || signal.aborted) throw error;
    return [];
  }
}

// The start of a run's id means its newest task, unless it has a count, as in `3fa8.2`.
async function withStart(typed, signal) {
  const [start, count] = split(typed);
  const lines = count && start ? (await startingWith(start, signal)).filter((task) => task.first_id && +split(task.id)[1] >= +count) : [];
  if (lines.length === 1) return withWholeId(`${lines[0].first_id}.${count}`, signal);
  return lines.length ? lines : startingWith(typed, signal);
}

// A whole id wins over the longer ones that start with it. Ids are in lower case unless they were imported.
export async function tasksMeantBy(typed, signal) {
  const id = typed.trim();
  for (const spelling of new Set(id ? [id, id.toLowerCase(), id.toUpperCase()] : [])) {
    for (const find of [withWholeId, withStart]) {
      const found = await find(spelling, signal);
      if (found.length) return found;
    }
  }
  return [];
}
