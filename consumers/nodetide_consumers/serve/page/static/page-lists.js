// The tables of nodes, jobs, users and findings. The server sorts, searches and pages them.

import { href, setQuery } from "./address.js";
import { getPage } from "./api.js";
import { ago, FINDING_COLUMNS, fitting, JOB_COLUMNS, NODE_COLUMNS, UNLISTED_COLUMNS, USER_COLUMNS } from "./columns.js";
import { h } from "./dom.js";
import { amount, capital } from "./format.js";
import { finishedCard, getFinished } from "./run-table.js";
import { offsetOf, PAGE_SIZE, pagedTable, pager } from "./table.js";
import { choices, findingList, link, markAwaited, note, searchBox } from "./widgets.js";

const CONTROLS = ["sort", "search", "offset", "limit", "columns", "finished"];
const NARROW = matchMedia("(max-width: 640px)");

/** Any other option in the URL is a filter on a field, as in the API. `filter` offers the usual one as buttons. */
function listPage({ route, title = capital(route), columns, sort, filter, whenEmpty, whenUnmatched = () => null, tool = () => null, rows = null }) {
  return {
    title: () => title,
    load: ({ query }) => getPage(route, { sort, ...query, columns: null, finished: null }, offsetOf(query), PAGE_SIZE),
    view(page, { query }, cluster) {
      const filters = Object.keys(query).filter((name) => !CONTROLS.includes(name));
      const chip = (name) =>
        h("button.chip", { title: "Remove this filter", onclick: () => setQuery({ [name]: null, offset: null }) }, `${name}: ${query[name]} ×`);
      const nothing = query.search || filters.length ? note("Nothing matches. ", whenUnmatched(query)) : note(whenEmpty);
      return h("section.card",
        h("header", h("h1", title, " ", h("span.muted", amount(page.total))),
          h(".tools",
            tool(cluster),
            filters.filter((name) => name !== filter?.option || !Object.hasOwn(filter.labels, query[name])).map(chip),
            filter && choices("Show", filter.option, filter.labels, query, { offset: null }),
            searchBox(`Search ${route}`, query))),
        page.total ? (rows?.(page, query, cluster) ?? pagedTable(title, fitting(columns, cluster), page, cluster.now, query, sort)) : nothing);
    },
  };
}

const nodeList = listPage({
  route: "nodes",
  columns: NODE_COLUMNS,
  sort: "name",
  filter: { option: "up", labels: { all: "All", true: "Reporting", false: "Not reporting" } },
  whenEmpty: "No node is known yet.",
  tool: ({ has_history: hasHistory, viewer }) => hasHistory && !viewer && link("suspects", "", "Suspect nodes"),
});

export const nodes = {
  ...nodeList,
  async load(address, cluster) {
    const page = await nodeList.load(address);
    markAwaited(page.items, await cluster);
    return page;
  },
};

const jobList = listPage({
  route: "jobs",
  columns: JOB_COLUMNS,
  sort: "-cpus_used",
  filter: { option: "state", labels: { all: "All", running: "Running", pending: "Pending" } },
  whenEmpty: "No job is running or waiting.",
  whenUnmatched: ({ search }) => search && ["You can ", link("jobs", search.trim(), "look this up as a job id"), "."],
  tool: ({ has_history: hasHistory }) => hasHistory && h("a", { href: href("runs") }, "Past jobs"),
});

/** Below the jobs of the present come the latest finished ones that match the same filters. */
export const jobs = {
  ...jobList,
  async load(address, cluster) {
    const { user, account, queues: queue, node, search } = address.query;
    // To find a part of a name means reading every run, so that goes back only a week.
    const filters = { user, account, queue, node, ...(search && { name: `*${search.trim()}*`, since: "7d" }) };
    const [page, finished] = await Promise.all([jobList.load(address), cluster.then((summary) => getFinished(summary, filters, address.query))]);
    return { page, finished };
  },
  view: ({ page, finished }, address, cluster) => [jobList.view(page, address, cluster), !address.query.state && finishedCard(finished, address.query, cluster)],
};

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
  rows(page, query, { now }) {
    if (NARROW.matches) return [findingList(page.items, now), pager(page.total, page.offset, PAGE_SIZE, (offset) => setQuery({ offset }))];
    return query.resolved ? pagedTable("Findings", [...FINDING_COLUMNS, ago("Resolved", "resolved")], page, now, query, "-severity") : null;
  },
});
