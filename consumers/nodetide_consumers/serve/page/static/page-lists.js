// The tables of nodes, jobs, users and findings. The server sorts, searches and pages them.

import { setQuery } from "./address.js";
import { get } from "./api.js";
import { FINDING_COLUMNS, fitting, JOB_COLUMNS, NODE_COLUMNS, UNLISTED_COLUMNS, USER_COLUMNS } from "./columns.js";
import { h } from "./dom.js";
import { amount, capital } from "./format.js";
import { offsetOf, PAGE_SIZE, pagedTable } from "./table.js";
import { choices, link, note, searchBox } from "./widgets.js";

const CONTROLS = ["sort", "search", "offset"];

/** Any other option in the URL is a filter on a field, as in the API. `filter` offers the usual one as buttons. */
function listPage({ route, title = capital(route), columns, sort, filter, whenEmpty, whenUnmatched = () => null, tool = () => null }) {
  return {
    title: () => title,
    load: ({ query }) => get(route, { sort, ...query, offset: offsetOf(query), limit: PAGE_SIZE }),
    view(page, { query }, cluster) {
      const filters = Object.keys(query).filter((name) => !CONTROLS.includes(name));
      const chip = (name) =>
        h("button.chip", { title: "Remove this filter", onclick: () => setQuery({ [name]: null, offset: null }) }, `${name}: ${query[name]} ×`);
      const nothing = query.search || filters.length ? note("Nothing matches. ", whenUnmatched(query)) : note(whenEmpty);
      return h("section.card",
        h("header", h("h1", title, " ", h("span.muted", amount(page.total))),
          h(".tools",
            tool(cluster),
            filters.filter((name) => name !== filter?.option || !(query[name] in filter.labels)).map(chip),
            filter && choices("Show", filter.option, filter.labels, query, { offset: null }),
            searchBox(`Search ${route}`, query))),
        page.total ? pagedTable(title, fitting(columns, cluster), page, cluster.now, query, sort) : nothing);
    },
  };
}

export const nodes = listPage({
  route: "nodes",
  columns: NODE_COLUMNS,
  sort: "name",
  filter: { option: "up", labels: { all: "All", true: "Reporting", false: "Not reporting" } },
  whenEmpty: "No node is known yet.",
  tool: ({ has_history: hasHistory, viewer }) => hasHistory && !viewer && link("suspects", "", "Suspect nodes"),
});

export const jobs = listPage({
  route: "jobs",
  columns: JOB_COLUMNS,
  sort: "-cpus_used",
  filter: { option: "state", labels: { all: "All", running: "Running", pending: "Pending" } },
  whenEmpty: "No job is running or waiting.",
  whenUnmatched: ({ search }) => search && ["Finished jobs are not listed, but you can ", link("jobs", search.trim(), "look this up as a job id"), "."],
});

export const users = listPage({ route: "users", columns: USER_COLUMNS, sort: "-cpus_used", whenEmpty: "Nobody has a job." });

export const unlisted = listPage({
  route: "unlisted",
  title: "Outside the scheduler",
  columns: UNLISTED_COLUMNS,
  sort: "-cpus_used",
  whenEmpty: "Nothing runs outside the scheduler.",
});

export const findings = listPage({
  route: "findings",
  columns: FINDING_COLUMNS,
  sort: "-severity",
  filter: { option: "resolved", labels: { false: "Open", true: "Recently resolved" } },
  whenEmpty: "No finding is open.",
});
