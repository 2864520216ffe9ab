// The period that a page's plots show: one of a few lengths up to now, or what has been zoomed in on.

import { setQuery } from "./address.js";
import { h } from "./dom.js";
import { choices } from "./widgets.js";

const DAY_S = 86_400;
// The first of each is the default.
const PERIODS = { "1h": 3600, "6h": 21_600, "24h": DAY_S, "7d": 7 * DAY_S, "30d": 30 * DAY_S };
export const LONG_PERIODS = { "7d": 7 * DAY_S, "24h": DAY_S, "30d": 30 * DAY_S, "90d": 90 * DAY_S, "1y": 365 * DAY_S };
const UNZOOMED = { from: null, to: null };

export function zoomOf({ from, to }) {
  return Number(to) > Number(from) ? { since: Math.round(from), until: Math.round(to) } : null;
}

export function periodOf(query, now, periods = PERIODS) {
  const seconds = Object.hasOwn(periods, query.period) ? periods[query.period] : Object.values(periods)[0];
  return zoomOf(query) ?? { since: now - seconds * 1000 };
}

export const zoomTo = (from, to) => setQuery({ from: Math.round(from), to: Math.round(to) });
export const zoomOut = () => setQuery(UNZOOMED);
export const zoomOutButton = (query) => zoomOf(query) && h("button.chip", { onclick: zoomOut }, "Zoom out");

export function periodChoices(query, periods = PERIODS) {
  const labels = Object.fromEntries(Object.keys(periods).map((name) => [name, name]));
  return h(".tools", zoomOutButton(query), choices("Period", "period", labels, query, UNZOOMED));
}
