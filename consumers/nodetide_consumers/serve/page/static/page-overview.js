// The cluster at a glance.

import { href } from "./address.js";
import { get, getRows } from "./api.js";
import { clipped, fitting, hasQueues, JOB_COLUMNS, QUEUE_COLUMNS, UNLISTED_COLUMNS, USER_COLUMNS } from "./columns.js";
import { h } from "./dom.js";
import { amount, counted, duration, size } from "./format.js";
import { flaggedNodes, heatMap, MOST_TILES, NODE_FIELDS } from "./heatmap.js";
import { localTable, table } from "./table.js";
import { bar, card, commas, empty, findingList, link, markAwaited, note, resourceTile, share, tile } from "./widgets.js";

const FINDINGS_SHOWN = 5;
const ROWS_SHOWN = 6;
const REASONS_SHOWN = 5;

export const overview = {
  title: () => null,

  async load(_, cluster) {
    const [nodes, findings, queues, users, unlisted, jobs] = await Promise.all([
      getRows("nodes", NODE_FIELDS),
      getRows("findings", ["id", "rule", "severity", "opened", "summary", "nodes", "job", "silenced"]),
      get("queues"),
      get("users", { sort: "-cpus_alloc,-cpus_used", limit: ROWS_SHOWN }),
      get("unlisted", { sort: "-cpus_used", limit: ROWS_SHOWN }),
      // A few nodes leave room for more.
      cluster.then(({ capacity }) => capacity.nodes <= MOST_TILES && get("jobs", { sort: "-cpus_used", limit: ROWS_SHOWN })),
    ]);
    const flagged = flaggedNodes(findings.items);
    markAwaited(nodes.items, await cluster);
    const listed = nodes.items.filter((node) => !node.unlisted);
    const apart = { nodes: nodes.items.filter((node) => node.unlisted), use: unlisted };
    return { nodes: listed, apart, flagged, findings, queues: queues.items, users, jobs };
  },

  view({ nodes, apart, flagged, findings, queues, users, jobs }, { query }, cluster) {
    if (!nodes.length && !apart.nodes.length) {
      return empty(`No data from cluster ${cluster.cluster} yet`,
        ["Start ", h("code", "nodetide agent"), " on each node, and ", h("code", "nodetide poll"), " where the scheduler's commands work."],
        ["If they are running, ", h("code", "nodetide doctor"), " says what is in the way."]);
    }
    return [
      h("h1.unseen", "Overview"),
      capacityTiles(cluster.capacity, cluster.jobs),
      h(".columns",
        h(".stack",
          heatMap(nodes, flagged, query, cluster.capacity),
          hasQueues(cluster) && queues.length > 0 && card("Queues", null, localTable("Queues", QUEUE_COLUMNS, queues, cluster.now)),
          topCard("Busiest jobs", "jobs", JOB_COLUMNS, jobs, cluster),
          topCard("Largest users", "users", USER_COLUMNS, users, cluster),
          unlistedCard(apart, cluster)),
        h(".stack", findingsCard(findings, cluster.now), hasQueues(cluster) && waitingCard(cluster.jobs),
          cluster.has_history && card("Look back", momentPicker(null)))),
    ];
  },
};

export function momentPicker(at) {
  const local = at && new Date(at - new Date(at).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  const onsubmit = (event) => {
    event.preventDefault();
    location.assign(href("moment", "", { at: new Date(event.target.elements.at.value).getTime() || null }));
  };
  return h("form.tools", { onsubmit }, h("input", { type: "datetime-local", name: "at", "aria-label": "A moment", value: local }), h("button.chip", "Show"));
}

export function capacityTiles(capacity, jobs = null) {
  const { nodes, nodes_up: up, nodes_available: available } = capacity;
  return h(".tiles",
    tile("Nodes", amount(up), `of ${amount(nodes)} reporting`, bar(share(up, nodes)),
      available != null && h("span", `${amount(available)} available`),
      jobs && h("span", `${counted(jobs.jobs_running ?? 0, "job")} running`)),
    resourceTile("CPUs", amount, { used: capacity.cpus_used, allocated: capacity.cpus_alloc, total: capacity.cpus }),
    resourceTile("Memory", size, { used: capacity.mem_used, allocated: capacity.mem_alloc, total: capacity.mem_total }),
    capacity.gpus > 0 && resourceTile("GPUs", amount, { used: capacity.gpus_used, allocated: capacity.gpus_alloc, total: capacity.gpus }));
}

/** Show the worst finding of each rule, so that one common fault cannot hide the others. Silenced ones come last. */
function findingsCard({ total, items }, now) {
  const worst = new Map();
  for (const finding of items.toSorted((a, b) => Boolean(a.silenced) - Boolean(b.silenced))) {
    if (worst.has(finding.rule)) worst.get(finding.rule).alike++;
    else worst.set(finding.rule, { ...finding, alike: 0 });
  }
  return card("Open findings", total > 0 && h("a", { href: href("findings") }, `All ${amount(total)}`),
    total ? findingList([...worst.values()].slice(0, FINDINGS_SHOWN), now) : note("No finding is open."));
}

function topCard(title, section, columns, { total, items }, cluster) {
  const brief = fitting(columns, cluster).filter(({ field }) => !/^(gpu|queues|nodes|state)/.test(field));
  return total > 0 && card(title, h("a", { href: href(section) }, `All ${amount(total)}`), table(title, brief, items, cluster.now));
}

function unlistedCard({ nodes, use }, cluster) {
  const title = "Outside the scheduler";
  const named = nodes.slice(0, ROWS_SHOWN).map((node) => link("nodes", node.name));
  const more = nodes.length > ROWS_SHOWN && [" and ", h("a", { href: href("nodes", "", { unlisted: true }) }, `${amount(nodes.length - ROWS_SHOWN)} more`)];
  return (nodes.length > 0 || use.total > 0) && card(title, use.total > 0 && h("a", { href: href("unlisted") }, `All ${amount(use.total)}`),
    use.total > 0 && table(title, fitting(UNLISTED_COLUMNS, cluster), use.items, cluster.now),
    note(nodes.length > 0 && ["The scheduler does not list ", commas(named), more, ". "], "None of this counts in the cluster's totals."));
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
