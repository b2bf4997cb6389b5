// Builds elements. Every string becomes a text node, so nothing that a model or tool wrote is markup.

// Controls, direction marks and other invisibles; but not line ends, tabs or the joiners of emoji and scripts.
// Also marks past the 30th on one letter, which no language needs: a browser takes a minute to lay out a long pile.
const HIDDEN = /(?!\r\n|[\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]|[\p{M}\p{Emoji_Modifier}\u200c\u200d](?<=[\p{M}\p{Emoji_Modifier}\u200c\u200d]{31})/gu;

export const visible = (text) =>
  String(text).replace(HIDDEN, (found) => `⟨U+${found.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`);

// For a field that holds JSON, where a mark such as the one above would change the value.
export const escapeHidden = (json) =>
  json.replace(HIDDEN, (found) => found.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join(""));

export function add(parent, ...children) {
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) parent.append(child);
    else if (child || child === 0) parent.append(visible(child));
  }
  return parent;
}

export function fill(parent, ...children) {
  parent.replaceChildren();
  return add(parent, children);
}

// h("a.quiet", {href, onclick}, "text"); the attributes may be left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : visible(value));
  }
  return add(element, children);
}

const signatures = new WeakMap();

// Shows `items` in `parent`, keeping the elements whose signature is unchanged, and so their focus and input.
export function sync(parent, items, signature, render) {
  const old = new Map([...parent.children].map((child) => [signatures.get(child), child]));
  const focused = parent.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const wanted = items.map((item) => {
    const key = signature(item);
    const element = old.get(key) ?? render(item);
    old.delete(key);
    signatures.set(element, key);
    return element;
  });
  const kept = new Set(wanted);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let place = parent.firstElementChild;
  for (const element of wanted) {
    if (element === place) place = place.nextElementSibling;
    else parent.insertBefore(element, place);
  }
  if (focused && !parent.contains(document.activeElement)) {
    parent.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }
}
