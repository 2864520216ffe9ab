// The cluster at a glance.

import { href } from "./address.js";
import { get, getRows } from "./api.js";
import { clipped, fitting, QUEUE_COLUMNS, USER_COLUMNS } from "./columns.js";
import { h } from "./dom.js";
import { amount, counted, duration, size } from "./format.js";
import { heatMap, NODE_FIELDS } from "./heatmap.js";
import { localTable, table } from "./table.js";
import { bar, card, empty, findingList, note, resourceTile, share, tile } from "./widgets.js";

const FINDINGS_SHOWN = 5;
const USERS_SHOWN = 6;
const REASONS_SHOWN = 5;

export const overview = {
  title: () => null,

  async load() {
    const [nodes, findings, involved, queues, users] = await Promise.all([
      getRows("nodes", NODE_FIELDS),
      get("findings", { limit: FINDINGS_SHOWN }),
      getRows("findings", ["nodes", "job"]),
      get("queues"),
      get("users", { sort: "-cpus_alloc,-cpus_used", limit: USERS_SHOWN }),
    ]);
    const flagged = new Set(involved.items.filter((finding) => finding.job == null).flatMap((finding) => finding.nodes));
    return { nodes: nodes.items, flagged, findings, queues: queues.items, users };
  },

  view({ nodes, flagged, findings, queues, users }, { query }, cluster) {
    if (!nodes.length) {
      return empty(`No data from cluster ${cluster.cluster} yet`,
        ["Start ", h("code", "nodetide agent"), " on each node, and ", h("code", "nodetide poll"), " where the scheduler's commands work."],
        ["If they are running, ", h("code", "nodetide doctor"), " says what is in the way."]);
    }
    return [
      h("h1.unseen", "Overview"),
      tiles(cluster),
      h(".columns",
        h(".stack",
          heatMap(nodes, flagged, query, cluster.capacity),
          queues.length > 0 && card("Queues", null, localTable("Queues", QUEUE_COLUMNS, queues, cluster.now)),
          usersCard(users, cluster)),
        h(".stack", findingsCard(findings, cluster.now), cluster.scheduler && waitingCard(cluster.jobs))),
    ];
  },
};

function tiles({ capacity, jobs }) {
  const { nodes, nodes_up: up, nodes_available: available } = capacity;
  return h(".tiles",
    tile("Nodes", amount(up), `of ${amount(nodes)} reporting`, bar(share(up, nodes)),
      available != null && h("span", `${amount(available)} available`),
      h("span", `${counted(jobs.jobs_running ?? 0, "job")} running`)),
    resourceTile("CPUs", amount, { used: capacity.cpus_used, allocated: capacity.cpus_alloc, total: capacity.cpus }),
    resourceTile("Memory", size, { used: capacity.mem_used, allocated: capacity.mem_alloc, total: capacity.mem_total }),
    capacity.gpus > 0 && resourceTile("GPUs", amount, { used: capacity.gpus_used, allocated: capacity.gpus_alloc, total: capacity.gpus }));
}

function findingsCard({ total, items }, now) {
  return card("Open findings", total > 0 && h("a", { href: href("findings") }, `All ${amount(total)}`),
    total ? findingList(items, now) : note("No finding is open."));
}

function usersCard({ total, items }, cluster) {
  const columns = fitting(USER_COLUMNS, cluster).filter((column) => !column.field.startsWith("gpu"));
  return total > 0 && card("Largest users", h("a", { href: href("users") }, `All ${amount(total)}`),
    table("Largest users", columns, items, cluster.now));
}

function waitingCard({ jobs_pending: pending, pending_reasons: reasons = {}, pending_waits: waits, cpus_pending: cpus, gpus_pending: gpus }) {
  if (!pending) return card("Waiting", null, note(pending == null ? "The queue is unknown at present." : "No job is waiting."));
  const waiting = waits?.counts.reduce((sum, count) => sum + count, 0);
  const reason = ([name, count]) => h("li", clipped(name), bar(count / pending), h("span", amount(count)));
  return card("Waiting", h("a", { href: href("jobs", "", { state: "pending" }) }, counted(pending, "job")),
    h("ul.reasons", Object.entries(reasons).sort((a, b) => b[1] - a[1]).slice(0, REASONS_SHOWN).map(reason)),
    note(cpus > 0 && `They ask for ${counted(cpus, "CPU")}${gpus ? ` and ${counted(gpus, "GPU")}` : ""}. `,
      waiting > 0 && `The mean wait so far is ${duration(waits.total_s / waiting)}.`));
}
