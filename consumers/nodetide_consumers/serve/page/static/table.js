// Tables. A column is {title, cell(row, now), field, number, class}: with a `field` it can be sorted, and a `number`
// is set to the right and sorts from the highest.

import { setQuery } from "./address.js";
import { h, redraw } from "./dom.js";
import { amount } from "./format.js";

export const PAGE_SIZE = 50;
const LOCAL_PAGE_SIZE = 16; // such a table shares its page with others

const classOf = (column) => [column.number && "number", column.class].filter(Boolean).join(" ");

/** `sorting` is {sort, onsort}, with the order written as the API takes it. Without it the order is fixed. */
export function table(label, columns, rows, now, sorting = null) {
  const row = (item) => h("tr", columns.map((column) => h("td", { class: classOf(column) }, column.cell(item, now))));
  return h(".scroll", h("table", { "aria-label": label },
    h("thead", h("tr", columns.map((column) => headCell(column, sorting)))),
    h("tbody", rows.map(row))));
}

function headCell(column, sorting) {
  const props = { scope: "col", class: classOf(column) };
  if (!sorting || !column.field) return h("th", props, column.title);
  const [up, down] = [column.field, `-${column.field}`];
  const [first, second] = column.number || column.highestFirst ? [down, up] : [up, down];
  props["aria-sort"] = sorting.sort === up ? "ascending" : sorting.sort === down ? "descending" : null;
  return h("th", props, h("button", { onclick: () => sorting.onsort(sorting.sort === first ? second : first) }, column.title));
}

export const offsetOf = (query) => Math.max(0, Number.parseInt(query.offset, 10) || 0);

/** Show one page of a list that the server sorts, as the URL's options say. Without `defaultSort` the order is fixed. */
export function pagedTable(label, columns, { total, items }, now, query, defaultSort) {
  const sorting = defaultSort && { sort: query.sort ?? defaultSort, onsort: (sort) => setQuery({ sort, offset: null }) };
  return [table(label, columns, items, now, sorting), pager(total, offsetOf(query), PAGE_SIZE, (offset) => setQuery({ offset: offset || null }))];
}

const localViews = new Map();
addEventListener("hashchange", () => localViews.clear());

/** Sort and page rows that are all at hand. */
export function localTable(label, columns, rows, now) {
  const view = localViews.get(label) ?? { sort: null, offset: 0 };
  const change = (changes) => {
    localViews.set(label, { ...view, ...changes });
    redraw();
  };
  const page = (view.sort ? sorted(rows, view.sort) : rows).slice(view.offset, view.offset + LOCAL_PAGE_SIZE);
  return [
    table(label, columns, page, now, { sort: view.sort, onsort: (sort) => change({ sort, offset: 0 }) }),
    pager(rows.length, view.offset, LOCAL_PAGE_SIZE, (offset) => change({ offset })),
  ];
}

const natural = new Intl.Collator("en", { numeric: true });

/** Sort as the API does: numbers in names by value, and unknown last in either direction. */
export function sorted(rows, sort) {
  const [field, sign] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
  return rows.toSorted(({ [field]: a }, { [field]: b }) => {
    if (a == null || b == null) return (a == null) - (b == null);
    return sign * (typeof a === "number" ? a - b : natural.compare(a, b));
  });
}

function pager(total, offset, size, go) {
  if (total <= size && !offset) return null;
  const button = (label, to, enabled) => h("button", { "aria-disabled": !enabled, onclick: () => enabled && go(to) }, label);
  return h(".pager",
    h("span", `${amount(Math.min(total, offset + 1))}–${amount(Math.min(total, offset + size))} of ${amount(total)}`),
    button("Previous", Math.max(0, Math.min(offset, total) - size), offset > 0),
    button("Next", offset + size, offset + size < total));
}
