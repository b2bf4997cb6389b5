// Coloured bars, placed and sized as shares of their track.

import { h } from "../core/dom.js";

export function bar(classes, share, from = 0) {
  const element = h(`i.${classes}`);
  element.style.left = `${from * 100}%`;
  element.style.width = `${share * 100}%`;
  return element;
}

export const swatch = (name) => h(`i.swatch.${name}`);
