// Tables. A column is {title, cell(row, now), field, number, class}: with a `field` it can be sorted, and a `number`
// is set to the right and sorts from the highest. Its `footnote(rows)` may give a line to go below the table.

import { current, setQuery } from "./address.js";
import { h } from "./dom.js";
import { amount } from "./format.js";

export const PAGE_SIZE = 50;
const LOCAL_PAGE_SIZE = 16; // such a table shares its page with others

const classOf = (column) => [column.number && "number", column.class].filter(Boolean).join(" ");

/** `sorting` is {sort, onsort}, with the order written as the API takes it. Without it the order is fixed. */
export function table(label, columns, rows, now, sorting = null) {
  const row = (item) => h("tr", columns.map((column) => h("td", { class: classOf(column) }, column.cell(item, now))));
  const footnotes = new Set(columns.map((column) => column.footnote?.(rows)).filter(Boolean));
  return [h(".scroll", h("table", { "aria-label": label },
    h("thead", h("tr", columns.map((column) => headCell(column, sorting)))),
    h("tbody", rows.map(row)))), h(".footnotes", [...footnotes].map((text) => h("p.note", text)))];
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
export function pagedTable(label, columns, { total, items, offset }, now, query, defaultSort) {
  const sorting = defaultSort && { sort: query.sort ?? defaultSort, onsort: (sort) => setQuery({ sort, offset: null }) };
  return [table(label, columns, items, now, sorting), pager(total, offset, PAGE_SIZE, (offset) => setQuery({ offset: offset || null }))];
}

/** Sort and page rows that are all at hand. The URL has both, as in `tasks.sort`. */
export function localTable(label, columns, rows, now) {
  const [sortOption, offsetOption] = ["sort", "offset"].map((name) => `${label.toLowerCase().replaceAll(" ", "-")}.${name}`);
  const { query } = current();
  const sort = columns.some(({ field }) => [field, `-${field}`].includes(query[sortOption])) ? query[sortOption] : null;
  const lastPage = Math.max(0, Math.ceil(rows.length / LOCAL_PAGE_SIZE) - 1) * LOCAL_PAGE_SIZE;
  const offset = Math.min(offsetOf({ offset: query[offsetOption] }), lastPage);
  const page = (sort ? sorted(rows, sort) : rows).slice(offset, offset + LOCAL_PAGE_SIZE);
  return [
    table(label, columns, page, now, { sort, onsort: (sort) => setQuery({ [sortOption]: sort, [offsetOption]: null }) }),
    pager(rows.length, offset, LOCAL_PAGE_SIZE, (offset) => setQuery({ [offsetOption]: offset || null })),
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

/** With `isOpenEnded`, `total` is only as far as the list is known to go. */
export function pager(total, offset, size, go, isOpenEnded = false) {
  if (total <= size && !offset) return null;
  const button = (label, to, enabled) => h("button", { "aria-disabled": !enabled, onclick: () => enabled && go(to) }, label);
  return h(".pager",
    h("span", `${amount(Math.min(total, offset + 1))}–${amount(Math.min(total, offset + size))}`, !isOpenEnded && ` of ${amount(total)}`),
    button("Previous", Math.max(0, Math.min(offset, total) - size), offset > 0),
    button("Next", offset + size, offset + size < total));
}
