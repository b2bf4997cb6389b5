// JSON that keeps every digit and the order of keys. JSON.parse rounds large integers and moves
// integer-like keys to the front, so a person would approve something other than what runs.

const ORDER = Symbol("order");
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^\s,:[\]{}"]+/g;

// A number whose text a double would not give back.
class Exact {
  constructor(text) {
    this.text = text;
  }
  valueOf() {
    return Number(this.text);
  }
  toString() {
    return this.text;
  }
}

export function parse(text) {
  JSON.parse(text); // Throws on bad syntax, so the reader below need not look for it.
  const tokens = text.match(TOKEN);
  let next = 0;
  function read() {
    const token = tokens[next++];
    if (token === "[") {
      const list = [];
      while (tokens[next] !== "]") list.push(read());
      next++;
      return list;
    }
    if (token === "{") {
      const object = Object.create(null);
      object[ORDER] = [];
      while (tokens[next] !== "}") {
        const key = read();
        if (!(key in object)) object[ORDER].push(key);
        object[key] = read();
      }
      next++;
      return object;
    }
    const value = JSON.parse(token);
    return typeof value === "number" && String(value) !== token ? new Exact(token) : value;
  }
  return read();
}

export const entries = (object) => (object[ORDER] ?? Object.keys(object)).map((key) => [key, object[key]]);

export function stringify(value, indent = "", margin = "") {
  if (value instanceof Exact) return value.text;
  if (value === null || typeof value !== "object") return JSON.stringify(value ?? null);
  const inner = margin + indent;
  const list = Array.isArray(value);
  const parts = list
    ? value.map((each) => stringify(each, indent, inner))
    : entries(value)
        .filter(([, each]) => each !== undefined)
        .map(([key, each]) => `${JSON.stringify(key)}:${indent && " "}${stringify(each, indent, inner)}`);
  const body = indent && parts.length ? `\n${inner}${parts.join(`,\n${inner}`)}\n${margin}` : parts.join(",");
  return list ? `[${body}]` : `{${body}}`;
}

export const pretty = (value) => stringify(value, "  ");
