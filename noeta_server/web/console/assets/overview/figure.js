// One measure: its total, its plot, a legend with each series' total, and the same numbers as a table.

import { fill, h, sync } from "../core/dom.js";
import { plot } from "./plot.js";
import { bucketName } from "./ranges.js";

const swatch = ({ colour }) => h(`span.dot.series-${colour}`);

export function figure(signal, measure, per) {
  let data;
  const [total, detail, legend] = [h("strong.total"), h("small.muted.detail"), h("ul.series-list")];
  const rows = h("div.scroll", { tabindex: 0, role: "group", "aria-label": `${measure.title} in each ${per}` });
  const asTable = h("details", { ontoggle: showTable }, h("summary", "Show as a table"), rows);
  const drawing = plot(signal, measure, valuesAt);
  const none = h("p.nothing", measure.none);

  const happened = (activity) => (measure.lines ? measure.value(activity) !== null : measure.text(activity) !== measure.text({}));
  const entry = (series, text, name = series.name) => h("li", swatch(series), h("span.name", { title: series.name }, name), h("span.amount", text));
  const isRest = (series) => series.colour === "other";
  const largestFirst = (one, other) => isRest(one) - isRest(other) || measure.value(other.total) - measure.value(one.total);

  function valuesAt(bucket) {
    const active = data.series.filter(({ points }) => happened(points[bucket]));
    const entries = active.map((series) => entry(series, measure.text(series.points[bucket])));
    return [h("strong", bucketName(data.starts[bucket], data.step)), entries.length ? h("ul", entries) : h("p.muted", measure.none)];
  }

  function showTable() {
    if (!asTable.open) return;
    const head = h("tr", ["Time", ...data.series.map(({ name }) => name)].map((name) => h("th", { scope: "col" }, name)));
    const body = data.starts.map((at, bucket) => {
      const cells = data.series.map(({ points }) => points[bucket]);
      const time = h("th", { scope: "row" }, bucketName(at, data.step));
      return cells.some(happened) && h("tr", time, cells.map((cell) => h("td", measure.text(cell))));
    });
    fill(rows, h("table", h("thead", head), h("tbody", body)));
  }

  function show(arranged) {
    data = arranged;
    const [text, more] = [measure.text(data.total), measure.detail?.(data.total)];
    fill(total, text);
    fill(detail, more);
    none.hidden = Boolean(measure.lines ? happened(data.total) : measure.value(data.total));
    drawing.element.ariaLabel = `${measure.unit(per)}: ${text} over the whole range. The table below has every value.`;
    drawing.show(data);
    sync(
      legend,
      data.series.toSorted(largestFirst),
      (series) => JSON.stringify([series.name, series.href, series.colour, measure.text(series.total)]),
      (series) => entry(series, measure.text(series.total), series.href ? h("a", { href: series.href }, series.name) : h("em", series.name)),
    );
    showTable();
  }

  const caption = h("figcaption", h("h2", measure.title), total, h("div.notes", h("small.muted", measure.unit(per)), detail));
  const element = h("figure.card", { "aria-label": measure.title }, caption, h("div.frame", drawing.element, none), legend, asTable);
  return { element, show };
}
