// Plots over time. All plots on a page share one cursor, which the pointer or the arrow keys move.
//
// A plot is {title, format, series}. A series is {name, values, style}, where the style is "area", "line",
// "limit" or "faint". Lines differ by their dashes as well as their colour.

import { h, redraw } from "./dom.js";
import { clock, day, moment, rate, size } from "./format.js";
import { card, choices, note } from "./widgets.js";

const PERIODS = { "1h": 3600, "6h": 21_600, "24h": 86_400, "7d": 604_800, "30d": 2_592_000 };
const TICK_STEPS_S = [5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200, 86_400, 172_800, 604_800];
const LINE_STYLES = 6;
const [WIDTH, HEIGHT] = [1000, 100];

let cursor = null;

export const periodSeconds = (query) => (Object.hasOwn(PERIODS, query.period) ? PERIODS[query.period] : PERIODS["1h"]);

export function periodChoices(query) {
  return choices("Period", "period", Object.fromEntries(Object.keys(PERIODS).map((name) => [name, name])), query);
}

export const area = (name, values) => ({ name, values, style: "area" });
export const line = (name, values) => ({ name, values, style: "line" });
export const limit = (name, values) => ({ name, values, style: "limit" });

/** Show those of `describe(history.values)`'s plots that have something measured in them. */
export function plotsCard(history, tools, describe, footnote = null) {
  if (history.problem) return card("Over time", null, note(history.problem));
  const plots = describe(history.values)
    .map((plot) => ({ ...plot, series: plot.series.filter((series) => series.values?.some((value) => value != null)) }))
    .filter((plot) => plot.series.some((series) => series.style !== "limit"));
  if (!plots.length) return card("Over time", tools, note("Nothing has been stored for this period yet."));
  return card("Over time", tools, h(".plots", plots.map((plot) => figure(plot, history))), footnote && note(footnote));
}

function figure({ title, format, series }, { times, step }) {
  const highest = Math.max(...series.map(({ values }) => Math.max(...values.map((value) => value ?? 0))));
  const levels = levelsUpTo(highest, format === size || format === rate);
  const x = (time) => (times.length > 1 ? (time - times[0]) / (times.at(-1) - times[0]) : 0.5);
  const y = (value) => 1 - value / levels.at(-1);
  const at = times.indexOf(cursor);
  let lines = 0;
  const styled = series.map((each) => ({ ...each, class: `${each.style} ${each.style === "line" ? `line${lines++ % LINE_STYLES}` : ""}` }));
  const points = (values) => values.map((value, index) => value != null && [x(times[index]) * WIDTH, y(value) * HEIGHT]);
  const reading = ({ values }) => format(at < 0 ? values.findLast((value) => value != null) : values[at]);
  return h("figure.plot",
    h("figcaption", h("h3", title), h("span.muted", at >= 0 && moment(cursor))),
    h(".canvas", { tabindex: 0, role: "img", "aria-label": `${title} over time. The arrow keys move through it.`, ...cursorEvents(times) },
      levels.map((level) => h("span.level", { style: `top: ${y(level) * 100}%` }, h("span", level ? format(level) : "0"))),
      ticks(times).map(([time, label]) => h("span.tick", { style: `left: ${x(time) * 100}%` }, label)),
      h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
        styled.toReversed().map((each) => shape(each, stretches(points(each.values), step)))),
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
function levelsUpTo(highest, isBytes) {
  const rough = (highest || 1) / 4;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const decimal = [1, 2, 5, 10].map((factor) => factor * decade).find((step) => step >= rough);
  const step = isBytes ? 2 ** Math.max(0, Math.ceil(Math.log2(rough))) : Math.max(0.1, decimal);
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

function cursorEvents(times) {
  const moveTo = (index) => {
    const time = index == null ? null : times[Math.max(0, Math.min(times.length - 1, index))];
    if (time === cursor) return;
    cursor = time;
    redraw();
  };
  return {
    onpointermove({ currentTarget, clientX }) {
      const box = currentTarget.getBoundingClientRect();
      moveTo(Math.round(((clientX - box.left) / box.width) * (times.length - 1)));
    },
    onkeydown(event) {
      const at = times.includes(cursor) ? times.indexOf(cursor) : times.length;
      const stride = event.shiftKey ? 10 : 1;
      const index = { ArrowLeft: at - stride, ArrowRight: at + stride, Home: 0, End: times.length }[event.key];
      if (index == null) return;
      event.preventDefault();
      moveTo(index);
    },
    onpointerleave: () => moveTo(null),
    onblur: () => queueMicrotask(() => moveTo(null)), // a render that removes the plot blurs it
  };
}
