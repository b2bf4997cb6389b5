// Draws one measure with uPlot, as stacked bars or as lines, and shows a bucket's values under the pointer.

import { fill, h } from "../core/dom.js";
import uPlot from "../vendor/uplot/uplot.js";
import { tickName } from "./ranges.js";

const HEIGHT = 190;
const FONT = "11px system-ui, sans-serif";
const WHOLE_STEPS = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

// Each bar is as tall as its own value and all below it. uPlot paints in order, so the tallest comes first.
function stacked(rows) {
  let below = [];
  return rows.map((row) => (below = row.map((value, bucket) => value + (below[bucket] ?? 0)))).reverse();
}

export function plot(signal, measure, valuesAt) {
  const [tip, probe] = [h("div.tip", { hidden: true }), h("span", { hidden: true })];
  const element = h("div.plot", { role: "img" }, probe, tip);
  let chart, drawnColours, shown;

  // A canvas cannot read a CSS variable, so an element works out its value in the present theme.
  const colour = (variable) => {
    probe.style.color = `var(--${variable})`;
    return getComputedStyle(probe).color;
  };

  function look(name) {
    const paint = colour(`series-${name}`);
    if (measure.lines) return { stroke: paint, width: 1.5, points: { show: true, size: 4, fill: paint } };
    return { fill: paint, width: 0, paths: uPlot.paths.bars({ size: [0.8] }), points: { show: false } };
  }

  function showTip({ cursor: { idx, left }, over }) {
    tip.hidden = idx === null || idx === undefined;
    if (tip.hidden) return;
    fill(tip, valuesAt(idx));
    const at = over.offsetLeft + left;
    const beside = left > over.clientWidth / 2 ? at - tip.offsetWidth - 12 : at + 12;
    tip.style.left = `${Math.max(0, Math.min(beside, element.clientWidth - tip.offsetWidth))}px`;
  }

  function options(colours, step) {
    const axis = { stroke: colour("muted"), font: FONT, ticks: { show: false }, grid: { stroke: colour("line"), width: 1 } };
    return {
      width: element.clientWidth,
      height: HEIGHT,
      padding: [10, 16, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false, y: false } },
      scales: {
        x: { range: ({ data: [times] }) => [times[0] - step / 2, times.at(-1) + step / 2] },
        y: { range: (_, least, most) => [0, most > 0 ? most * 1.05 : 1] },
      },
      axes: [
        { ...axis, grid: { show: false }, size: 26, space: 64, values: (_, times) => times.map(tickName) },
        { ...axis, size: 56, values: (_, values) => values.map((value) => measure.tick(value)), ...(measure.whole && { incrs: WHOLE_STEPS }) },
      ],
      series: [{}, ...colours.map(look)],
      hooks: { setCursor: [showTip] },
    };
  }

  function show(arranged) {
    const { starts, step, series } = (shown = arranged);
    const rows = series.map(({ points }) => points.map(measure.value));
    const data = [starts.map((at) => at + step / 2), ...(measure.lines ? rows : stacked(rows))];
    const colours = series.map((each) => each.colour);
    if (!measure.lines) colours.reverse();
    if (chart && drawnColours === colours.join()) return chart.setData(data);
    chart?.destroy();
    chart = series.length ? new uPlot(options(colours, step), data, element) : undefined;
    drawnColours = colours.join();
  }

  // A chart keeps the colours that it was made with, so another theme needs another chart.
  function redraw() {
    drawnColours = undefined;
    if (shown) show(shown);
  }

  const resizes = new ResizeObserver(() => element.clientWidth && chart?.setSize({ width: element.clientWidth, height: HEIGHT }));
  const themes = new MutationObserver(redraw);
  resizes.observe(element);
  themes.observe(document.documentElement, { attributeFilter: ["data-theme"] });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw, { signal });
  signal.addEventListener("abort", () => {
    resizes.disconnect();
    themes.disconnect();
    chart?.destroy();
  });
  return { element, show };
}
