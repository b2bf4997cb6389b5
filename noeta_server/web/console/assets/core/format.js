// Numbers and times, as people read them.

export const number = (value = 0) => Number(value).toLocaleString("en-US");
export const dollars = (value) => `$${Number(value).toFixed(value > 0 && value < 1 ? 4 : 2)}`;
export const words = (name = "") => name.replaceAll("_", " ");
export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);
export const now = () => Date.now() / 1000;
export const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hour12: false });
export const date = (at) => new Date(at * 1000).toLocaleString();

export const tokens = (usage = {}) =>
  ["uncached", "cache_read", "cache_write", "output"].reduce((sum, kind) => sum + (usage[kind] ?? 0), 0);

const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

// Each unit that a whole number of seconds has, largest first.
const inUnits = (seconds) =>
  UNITS.map(([unit, size], place) => [Math.floor((seconds % (UNITS[place - 1]?.[1] ?? Infinity)) / size), unit])
    .filter(([count]) => count)
    .map(([count, unit]) => `${number(count)} ${unit}`);

export function duration(seconds) {
  if (Math.round(seconds * 1000) < 1000) return `${Math.round(seconds * 1000)} ms`;
  if (Math.round(seconds * 10) < 600) return `${(Math.round(seconds * 10) / 10).toFixed(1)} s`;
  return inUnits(Math.round(seconds)).join(" ");
}

export function relative(at) {
  const seconds = now() - at;
  if (Math.abs(seconds) < 60) return seconds > -5 ? "just now" : `in ${Math.round(-seconds)} s`;
  // Seconds would make every such time in a list change at each refresh.
  const gap = inUnits(Math.round(Math.abs(seconds) / 60) * 60).slice(0, 2).join(" ");
  return seconds > 0 ? `${gap} ago` : `in ${gap}`;
}
