// A model's text as Markdown. The renderer writes no HTML of the model's, and the sanitiser checks that it has not.

import { fill, h, visible } from "../core/dom.js";
import DOMPurify from "../vendor/dompurify/purify.js";
import markdownit from "../vendor/markdown-it/markdown-it.js";
import { LONGEST_BLOCK_CHARS, plain } from "./text.js";

// Past either of these, formatting would hold the page up.
export const MOST_CHARS = 100_000;
const MOST_TOKENS = 30_000;
// How long formatting may go on before the page gets a turn.
const SLICE_MS = 100;
const BRIEF_CELL_CHARS = 12;
const WORDY_CELL_CHARS = 40;

const ALLOWED = {
  ALLOWED_TAGS: "p br hr h1 h2 h3 h4 h5 h6 blockquote ul ol li pre code em strong s a table thead tbody tr th td".split(" "),
  ALLOWED_ATTR: ["href", "start", "align"],
  ALLOW_DATA_ATTR: false,
  ALLOW_ARIA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};

function isSafe(address) {
  const url = URL.canParse(address) && new URL(address);
  if (!url || !["http:", "https:", "mailto:"].includes(url.protocol)) return false;
  // A name before "@" passes for the host, and the console's own address can carry a sign-in.
  return !url.username && !url.password && (url.origin !== location.origin || url.hash.startsWith("#/"));
}

// A link's definition is shown nowhere, so references would let a reply hide text.
const renderer = markdownit({ html: false, linkify: true, breaks: true }).disable("reference");
renderer.linkify.set({ fuzzyLink: false, fuzzyEmail: false });
renderer.validateLink = isSafe;

// Loading an image would tell its host whatever the model had put in the address.
renderer.renderer.rules.image = (tokens, index) => {
  const [source, label] = [tokens[index].attrGet("src"), tokens[index].content].map(renderer.utils.escapeHtml);
  return `<a href="${source}">Image${label && `: ${label}`}</a>`;
};

// The page's policy forbids the inline styles that would align a column.
renderer.renderer.rules.th_open = renderer.renderer.rules.td_open = (tokens, index) => {
  const side = tokens[index].attrGet("style")?.split(":")[1];
  return `<${tokens[index].tag}${side ? ` align="${side}"` : ""}>`;
};

function showDestination(link) {
  const address = link.getAttribute("href");
  if (!isSafe(address)) return link.replaceWith(...link.childNodes);
  const { href } = new URL(address);
  Object.assign(link, { href, target: "_blank", rel: "noopener noreferrer" });
  if (![link.textContent, `${link.textContent}/`, `mailto:${link.textContent}`].includes(href)) link.after(h("span.destination", ` (${href})`));
}

// A table that is too wide would otherwise shrink each column to its longest word, and break dates at their hyphens.
function keepReadable(cell) {
  const { length } = cell.textContent;
  if (length <= BRIEF_CELL_CHARS) cell.className = "brief";
  else if (length >= WORDY_CELL_CHARS) cell.className = "wordy";
}

function isTooLarge(tokens) {
  const count = tokens.reduce((sum, token) => sum + 1 + (token.children?.length ?? 0), 0);
  // Each line of code is laid out by itself.
  const runsOf = ({ type, content }) => (type === "inline" ? [content] : content.split("\n"));
  return count > MOST_TOKENS || tokens.flatMap(runsOf).some((run) => run.length > LONGEST_BLOCK_CHARS);
}

function format(text) {
  // The renderer would drop or replace some control characters.
  const tokens = renderer.parse(visible(text), {});
  if (isTooLarge(tokens)) return undefined;
  const fragment = DOMPurify.sanitize(renderer.renderer.render(tokens, renderer.options, {}), ALLOWED);
  // An entity such as `&#x202E;` has only now become its character.
  const texts = document.createTreeWalker(fragment, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) texts.currentNode.data = visible(texts.currentNode.data);
  fragment.querySelectorAll("a").forEach(showDestination);
  fragment.querySelectorAll("td").forEach(keepReadable);
  for (const table of fragment.querySelectorAll("table")) {
    const frame = h("div.scroll");
    table.replaceWith(frame);
    frame.append(table);
  }
  return fragment;
}

const asWritten = (text) => [h("small.muted", "This is too large to format, so it is shown as written."), plain(text)];

let spentMs = 0;
const waiting = [];

function draw(element, text) {
  if (!spentMs) setTimeout(nextSlice);
  const began = performance.now();
  fill(element, format(text) ?? asWritten(text));
  spentMs += Math.max(performance.now() - began, 0.01);
}

// The newest go first, since a conversation opens at its end.
function nextSlice() {
  spentMs = 0;
  while (waiting.length && spentMs < SLICE_MS) draw(...waiting.pop());
}

export function markdown(text) {
  const element = h("div.markdown");
  if (text.length > MOST_CHARS) fill(element, asWritten(text));
  else if (spentMs < SLICE_MS) draw(element, text);
  else waiting.push([fill(element, plain(text)), text]);
  return element;
}

// Where the last paragraph, list, table or code block begins. More text cannot change what comes before it.
export function startOfLastBlock(text) {
  const blocks = [];
  renderer.block.parse(text, renderer, {}, blocks);
  const line = blocks.findLast((token) => token.level === 0 && token.map)?.map[0] ?? 0;
  return text.split("\n", line).reduce((length, each) => length + each.length + 1, 0);
}
