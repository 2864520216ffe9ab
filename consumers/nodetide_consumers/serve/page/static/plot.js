// Plots over time. All plots on a page share one cursor, which the pointer or the arrow keys move. A drag zooms them all.
//
// A plot is {title, format, series}. A series is {name, values, style}, where the style is "area", "line",
// "limit" or "faint". Lines differ by their dashes as well as their colour.

import { h, redraw } from "./dom.js";
import { clock, day, duration, moment, rate, size } from "./format.js";
import { zoomOut, zoomTo } from "./plot-period.js";
import { card, note } from "./widgets.js";

const TICK_STEPS_S = [5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200, 86_400, 172_800, 604_800];
const LINE_STYLES = 6;
const LEAST_DRAG_PX = 12;
const CURRENT_FOR_STEPS = 3;
const DURATION_STEPS_S = [1, 5, 15, 30, 60, 300, 900, 1800, 3600, 7200, 21_600, 43_200];
const [WIDTH, HEIGHT] = [1000, 100];

let cursor = null;
let drag = null;

export const area = (name, values) => ({ name, values, style: "area" });
export const line = (name, values) => ({ name, values, style: "line" });
export const limit = (name, values) => ({ name, values, style: "limit" });

/** Show those of `describe(history.values)`'s plots that have something measured in them.
 * A history whose times end before the present does, as a silent job's do, gives that as `now`. */
export function plotsCard(history, tools, describe, footnote = null) {
  if (history.problem) return card("Over time", tools, note(history.problem));
  const plots = describe(history.values)
    .map((plot) => ({ ...plot, series: plot.series.filter((series) => series.values?.some((value) => value != null)) }))
    .filter((plot) => plot.series.some((series) => series.style !== "limit"));
  if (!plots.length) return card("Over time", tools, note("Nothing has been stored for this period yet."));
  return card("Over time", tools, h(".plots", plots.map((plot) => figure(plot, history))), footnote && note(footnote));
}

function figure({ title, format, series }, { times, step, now = times.at(-1) }) {
  const highest = Math.max(...series.map(({ values }) => Math.max(...values.map((value) => value ?? 0))));
  const levels = levelsUpTo(highest, format);
  const x = (time) => (times.length > 1 ? (time - times[0]) / (times.at(-1) - times[0]) : 0.5);
  const y = (value) => 1 - value / levels.at(-1);
  const at = times.indexOf(cursor);
  let lines = 0;
  const styled = series.map((each) => ({ ...each, class: `${each.style} ${each.style === "line" ? `line${lines++ % LINE_STYLES}` : ""}` }));
  const points = (values) => values.map((value, index) => value != null && [x(times[index]) * WIDTH, y(value) * HEIGHT]);
  const isCurrent = (value, index) => value != null && now - times[index] <= 1000 * CURRENT_FOR_STEPS * Math.max(step, 10);
  const reading = ({ values }) => format(at < 0 ? values.findLast(isCurrent) : values[at]);
  const dragged = drag && at >= 0 && [x(drag.from), x(cursor)].sort((a, b) => a - b);
  return h("figure.plot",
    h("figcaption", h("h3", title), h("span.muted", at >= 0 && moment(cursor))),
    h(".canvas", { tabindex: 0, role: "img", "aria-label": `${title} over time. The arrow keys move through it, and + and - zoom.`, ...cursorEvents(times, step) },
      levels.map((level) => h("span.level", { style: `top: ${y(level) * 100}%` }, h("span", level ? format(level) : "0"))),
      ticks(times).map(([time, label]) => h("span.tick", { style: `left: ${x(time) * 100}%` }, label)),
      h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
        styled.toReversed().map((each) => shape(each, stretches(points(each.values), step)))),
      dragged && h("span.dragged", { style: `left: ${dragged[0] * 100}%; width: ${(dragged[1] - dragged[0]) * 100}%` }),
      at >= 0 && h("span.cursor", { style: `left: ${x(cursor) * 100}%` })),
    h("ul.legend", styled.filter((each) => each.name).map((each) =>
      h("li", h("svg", { viewBox: "0 0 20 8" }, h("path", { class: each.class, d: "M0 4H20" })), each.name, " ", h("b", reading(each))))));
}

/** Split points at the gaps. Where steps are as short as the sampling, a lone empty one is only jitter. */
function stretches(points, step) {
  const found = [[]];
  points.forEach((point, index) => {
    if (point) found.at(-1).push(point.map((value) => value.toFixed(1)));
    else if (step > 60 || !points[index + 1]) found.push([]);
  });
  return found.filter((stretch) => stretch.length);
}

function shape(series, parts) {
  const outline = (part) => `M${part.join("L")}h0`; // "h0" makes a lone point a dot
  const filled = (part) => `${outline(part)}V${HEIGHT}H${part[0][0]}Z`;
  return h("g",
    series.style === "area" && h("path.fill", { d: parts.map(filled).join("") }),
    h("path", { class: series.class, d: parts.map(outline).join("") }));
}

/** Return round values from 0 to just above `highest`. Bytes are round in powers of two. */
function levelsUpTo(highest, format) {
  const rough = (highest || 1) / 4;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const decimal = [1, 2, 5, 10].map((factor) => factor * decade).find((step) => step >= rough);
  let step = Math.max(0.1, decimal);
  if (format === size || format === rate) step = 2 ** Math.max(0, Math.ceil(Math.log2(rough)));
  if (format === duration) step = DURATION_STEPS_S.find((each) => each >= rough) ?? Math.ceil(rough / 86_400) * 86_400;
  return Array.from({ length: Math.ceil((highest || 1) / step - 1e-9) + 1 }, (_, index) => index * step);
}

function ticks(times) {
  const [first, last] = [times[0], times.at(-1)];
  const step = 1000 * (TICK_STEPS_S.find((seconds) => seconds * 5000 >= last - first) ?? Math.ceil((last - first) / 432e6) * 86_400);
  const zone = new Date(first).getTimezoneOffset() * 60_000;
  const found = [];
  for (let time = Math.ceil((first - zone) / step) * step + zone; time <= last; time += step) {
    found.push([time, step >= 864e5 || (time - zone) % 864e5 === 0 ? day(time) : clock(time, step < 60_000)]);
  }
  return found;
}

function cursorEvents(times, step) {
  const timeAt = (index) => times[Math.max(0, Math.min(times.length - 1, index))];
  const timeUnder = ({ currentTarget, clientX }) => {
    const box = currentTarget.getBoundingClientRect();
    return timeAt(Math.round(((clientX - box.left) / box.width) * (times.length - 1)));
  };
  const moveTo = (time) => {
    if (time === cursor) return;
    cursor = time;
    redraw();
  };
  return {
    onpointerdown(event) {
      drag = { from: timeUnder(event), x: event.clientX };
      event.currentTarget.setPointerCapture(event.pointerId);
      moveTo(drag.from);
    },
    onpointermove: (event) => moveTo(timeUnder(event)),
    onpointerup(event) {
      const ends = drag && Math.abs(event.clientX - drag.x) >= LEAST_DRAG_PX && [drag.from, timeUnder(event)];
      drag = null;
      if (ends) zoomTo(Math.min(...ends), Math.max(...ends) + step * 1000);
      redraw();
    },
    onpointercancel() {
      drag = null;
      moveTo(null);
    },
    // A finger leaves as it is lifted, and the reading must stay.
    onpointerleave: ({ pointerType }) => pointerType === "mouse" && moveTo(null),
    onkeydown(event) {
      const at = times.includes(cursor) ? times.indexOf(cursor) : times.length;
      const [stride, quarter] = [event.shiftKey ? 10 : 1, Math.ceil(times.length / 4)];
      const index = { ArrowLeft: at - stride, ArrowRight: at + stride, Home: 0, End: times.length }[event.key];
      if (event.key === "+" && !event.ctrlKey) zoomTo(timeAt(at - quarter), timeAt(at + quarter) + step * 1000);
      if (event.key === "-" && !event.ctrlKey) zoomOut();
      if (index == null) return;
      event.preventDefault();
      moveTo(timeAt(index));
    },
    onblur: () => queueMicrotask(() => moveTo(null)), // a render that removes the plot blurs it
  };
}
