// Line charts over time. The legend gives the latest values, or those under the pointer.

import { h, patch, svg } from "./dom.js";
import { clock } from "./format.js";

/** The drawing is stretched to fit, so these are no pixels. */
const [WIDTH, HEIGHT] = [1000, 100];
const COLOURS = 6;
const MIN_SPAN_MS = 30_000;
const MAX_POINTS = 600;
/** More corners than this turn a line into fuzz. */
const MAX_CORNERS = 120;

/** @typedef {{ time: number, values: Record<string, number | null> }} Point */

/** The next round number whose half is round too. @param {number} peak @param {number} base 1024 for bytes. */
function ceiling(peak, base) {
  const unit = base ** Math.floor(Math.log(peak) / Math.log(base));
  const decade = unit * 10 ** Math.floor(Math.log10(peak / unit));
  return decade * ([1, 2, 4, 6, 8].find((step) => step * decade >= peak) ?? 10);
}

/** The means of runs of points. Runs start at round times, so that the line holds still. @param {Point[]} points */
function smoothed(points) {
  const run = 1000 * Math.ceil(points.length / MAX_CORNERS);
  /** @type {Map<number, Point[]>} */
  const runs = new Map();
  for (const point of points) {
    const key = Math.floor(point.time / run);
    runs.set(key, [...(runs.get(key) ?? []), point]);
  }
  return [...runs.values()].map((members) => {
    const { time, values } = members[members.length - 1];
    const mean = (/** @type {string} */ name) => {
      const known = members.flatMap((point) => point.values[name] ?? []);
      return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
    };
    return { time, values: Object.fromEntries(Object.keys(values).map((name) => [name, mean(name)])) };
  });
}

/**
 * @param {string} title
 * @param {import("./format.js").Format} format
 * @param {{ least?: number, base?: number }} scale The axis reaches at least `least`.
 */
export function chart(title, format, { least = 2, base = 10 } = {}) {
  const [legend, levels, times] = ["legend", "levels", "times"].map((name) => h("div", { class: name }));
  const plot = svg("svg", {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": title,
  });
  /** @type {Point[]} */
  let readings = [];
  /** @type {number | undefined} */
  let pointer;

  function draw() {
    const points = smoothed(readings);
    const last = points.at(-1);
    if (!last) return;
    const span = Math.max(MIN_SPAN_MS, last.time - points[0].time);
    const peak = points.reduce((most, { values }) => Math.max(most, ...Object.values(values).map(Number)), least);
    const top = ceiling(peak, base);
    const x = (/** @type {Point} */ { time }) => Math.round(WIDTH * (1 - (last.time - time) / span));
    const shown = points.find((point) => x(point) >= (pointer ?? Infinity)) ?? last;
    const series = Object.keys(last.values).map((name, index) => ({ name, colour: `series-${index % COLOURS}` }));

    const lines = series.map(({ name, colour }) => {
      const known = points.filter(({ values }) => typeof values[name] === "number");
      const corners = known.map(
        (point) => `${x(point)},${(HEIGHT * (1 - Number(point.values[name]) / top)).toFixed(1)}`,
      );
      if (!known.length) return false;
      const area = `M${x(known[0])},${HEIGHT} ${corners.join(" ")} V${HEIGHT}`;
      const line = `M${corners[0]} ${corners.join(" ")}`;
      return svg(
        "g",
        { class: colour },
        svg("path", { class: "area", d: area }),
        svg("path", { class: "line", d: line }),
      );
    });
    const rules = [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y} H${WIDTH}`).join(" ");
    const cursor = pointer !== undefined && svg("path", { class: "cursor", d: `M${x(shown)},0 V${HEIGHT}` });
    patch(plot, svg("path", { class: "rule", d: rules }), lines.reverse(), cursor);
    patch(
      levels,
      [top, top / 2, 0].map((level) => h("span", {}, format(level))),
    );
    patch(
      times,
      [last.time - span, shown.time].map((time) => h("span", {}, clock(time))),
    );
    const entry = (/** @type {typeof series[0]} */ { name, colour }) =>
      h("span", {}, h("i", { class: colour }), name, h("b", {}, format(shown.values[name] ?? undefined)));
    patch(legend, series.map(entry));
  }

  plot.onpointermove = plot.onpointerleave = ({ type, clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    pointer = type === "pointermove" ? (WIDTH * (clientX - left)) / width : undefined;
    draw();
  };
  return {
    element: h("section", { class: "card chart" }, h("h2", {}, title), legend, levels, plot, times),
    /** @param {Point[]} more */
    add(more) {
      readings = [...readings, ...more].slice(-MAX_POINTS);
      draw();
    },
  };
}
