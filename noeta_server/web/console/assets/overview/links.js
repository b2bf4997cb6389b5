// Links from the overview to the list of tasks.

export const OPEN = ["ready", "running", "waiting"];

export function tasksHref(filter) {
  const pairs = Object.entries(filter).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  return `#/tasks?${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}
