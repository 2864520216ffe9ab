// The nodes on which jobs fail more than they should.

import { get } from "./api.js";
import { linked, number } from "./columns.js";
import { h } from "./dom.js";
import { amount, asTitle, counted, day, UNKNOWN } from "./format.js";
import { localTable } from "./table.js";
import { commas, link, note } from "./widgets.js";

const findingsOf = ({ findings = {} }) =>
  Object.entries(findings).map(([rule, days]) => `${asTitle(rule)} on ${counted(days, "day")}`).join(", ") || UNKNOWN;

const COLUMNS = [
  linked("Node", "node", "nodes"),
  number("Score", "score"),
  number("Runs", "runs"),
  number("Failed", "failed"),
  number("Expected", "expected"),
  number("Users hit", "users"),
  number("Node failures", "node_failures"),
  { title: "Findings", cell: findingsOf },
  { title: "Latest failed jobs", cell: ({ jobs = [] }) => commas(jobs.map((job) => link("jobs", job))) },
];

export const suspects = {
  title: () => "Suspect nodes",
  isPast: true,
  load: () => get("suspects"),

  view({ items, runs, nodes, since }) {
    const basis = `${counted(runs, "run")} on ${counted(nodes, "node")} since ${day(since)}`;
    return h("section.card",
      h("header", h("h1", "Suspect nodes ", h("span.muted", amount(items.length)))),
      items.length > 0 && localTable("Suspect nodes", COLUMNS, items),
      note(items.length
        ? `Jobs fail here more than chance allows, going by ${basis}. Expected is what the same users' runs on other nodes suggest.`
        : `Jobs fail on no node more than chance allows, going by ${basis}.`));
  },
};
