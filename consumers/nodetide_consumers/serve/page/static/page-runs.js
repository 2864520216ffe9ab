// Finds past and present runs.

import { setQuery } from "./address.js";
import { getStored } from "./api.js";
import { h } from "./dom.js";
import { capital, words } from "./format.js";
import { orderChoices, runTable } from "./run-table.js";
import { offsetOf, PAGE_SIZE, pager } from "./table.js";
import { field, note } from "./widgets.js";

const FILTERS = ["name", "user", "account", "queue", "node", "state", "since", "until", "sort"];
const STATE_NAMES = "running finished completed failed cancelled timeout out_of_memory node_fail preempted requeued unknown".split(" ");
const STATES = Object.fromEntries(STATE_NAMES.map((state) => [state, capital(words(state))]));

export const runs = {
  title: () => "All jobs",
  isPast: true,

  async load({ query }, cluster) {
    const filters = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));
    const found = await getStored(await cluster, "runs", { ...filters, offset: offsetOf(query), limit: PAGE_SIZE + 1 });
    return found.problem ? found : { found, offset: offsetOf(query) };
  },

  view({ found = [], offset = 0, problem }, { query }, cluster) {
    const nothing = problem ?? (offset ? "The list ends before this page." : "No stored job matches.");
    return h("section.card",
      h("header", h("h1", "All jobs"), orderChoices("sort", query, cluster)),
      h(".fields",
        field("Name", "name", query, { placeholder: "relax*" }),
        field("User", "user", query),
        field("Account", "account", query),
        field("Queue", "queue", query),
        field("Node", "node", query),
        field("State", "state", query, { placeholder: "Any", offered: STATES }),
        field("Since", "since", query, { placeholder: "yesterday, 7d" }),
        field("Until", "until", query, { placeholder: "2026-03-31" })),
      found.length ? runTable("All jobs", found.slice(0, PAGE_SIZE), cluster) : note(nothing),
      pager(offset + found.length, offset, PAGE_SIZE, (to) => setQuery({ offset: found.length ? to || null : null }), true));
  },
};
