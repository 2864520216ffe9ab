// The overview as it was at a chosen moment.

import { href } from "./address.js";
import { getStored } from "./api.js";
import { h } from "./dom.js";
import { amount, minute } from "./format.js";
import { flaggedNodes, heatMap } from "./heatmap.js";
import { capacityTiles, momentPicker } from "./page-overview.js";
import { runTable } from "./run-table.js";
import { sorted } from "./table.js";
import { card, findingList, heading, note } from "./widgets.js";

const HOUR_MS = 3_600_000;
const JOBS_SHOWN = 10;
const FINDINGS_SHOWN = 8;

export const moment = {
  title: () => "The overview, earlier",
  isPast: true,

  async load({ query }, summary) {
    const cluster = await summary;
    const past = await getStored(cluster, "moment", { at: query.at ?? cluster.now - HOUR_MS });
    if (past.problem) return past;
    const during = { since: past.at, until: past.at + 1, sort: "waste" };
    const nodes = sorted(past.nodes.map((node) => ({ queues: [], ...node })), "name");
    return { ...past, nodes, during, runs: await getStored(cluster, "runs", { ...during, limit: JOBS_SHOWN }) };
  },

  view({ problem, at, capacity, nodes = [], findings = [], runs = [], during }, { query }, cluster) {
    const step = (label, ms) => at && h("a", { href: href("moment", "", { ...query, at: at + ms }) }, label);
    const asThen = findings.slice(0, FINDINGS_SHOWN).map((finding) => ({ ...finding, resolved: null }));
    const jobs = "Jobs that ran then, the most wasteful first";
    return [
      heading("The cluster on", minute(at), h(".tools", momentPicker(at), step("An hour earlier", -HOUR_MS), step("An hour later", HOUR_MS), h("a", { href: href("") }, "Now"))),
      nodes.length ? capacityTiles(capacity) : h("p.notice", problem ?? "Nothing is stored of the nodes at that time."),
      nodes.length > 0 && h(".columns",
        heatMap(nodes, flaggedNodes(findings), query, capacity),
        card("Findings open then", findings.length > FINDINGS_SHOWN && h("span.muted", `${FINDINGS_SHOWN} of ${amount(findings.length)}`),
          findings.length ? findingList(asThen, at) : note("No finding was open."))),
      runs.length > 0 && card(jobs, h("a", { href: href("runs", "", during) }, "All"), runTable(jobs, runs, cluster)),
    ];
  },
};
