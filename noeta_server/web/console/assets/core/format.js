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

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 86400) return `${(seconds / 3600).toFixed(1)} h`;
  return `${Math.floor(seconds / 86400)} d`;
}

export function relative(at) {
  const seconds = now() - at;
  if (Math.abs(seconds) < 60) return seconds > -5 ? "just now" : `in ${Math.round(-seconds)} s`;
  return seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
}
