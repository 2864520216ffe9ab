// One node.

import { get, getStored } from "./api.js";
import { clipped, fitting, forAllocations, forGpus, JOB_COLUMNS, metered, number, timeSoFar, UNLISTED_COLUMNS } from "./columns.js";
import { h } from "./dom.js";
import { amount, duration, minute, percent, rate, since, size, UNKNOWN, watts, words } from "./format.js";
import { area, limit, line, plotsCard } from "./plot.js";
import { periodChoices, periodOf } from "./plot-period.js";
import { finishedCard, getFinished } from "./run-table.js";
import { localTable, sorted, table } from "./table.js";
import { card, commas, facts, findingsCard, heading, markAwaited, nodeState, note, queueLink, resourceTile } from "./widgets.js";

const PAST_DAYS = 30;
const MOST_EXTRA_PLOTS = 12;
const MOST_EXTRA_LINES = 6;
const TRAFFIC = [
  ["net", "Network", "Received", "Sent"],
  ["infiniband", "InfiniBand", "Received", "Sent"],
  ["disk", "Local disks", "Read", "Written"],
  ["lustre", "Lustre", "Read", "Written"],
  ["nfs", "NFS", "Read", "Written"],
];

const PART_COLUMNS = [
  ...JOB_COLUMNS.filter((column) => ["id", "name", "user", "time", "nodes"].includes(column.field)),
  forAllocations(number("CPUs here", "cpus_alloc")),
  number("CPUs used", "cpus_used"),
  forAllocations(metered("CPU efficiency", "cpu_efficiency")),
  forAllocations(number("Memory here", "mem_alloc", size)),
  number("Memory used", "mem", size),
  forGpus(number("GPUs here", "gpus_alloc", (gpus) => amount(gpus || null))),
];

const SESSION_COLUMNS = PART_COLUMNS.filter((column) => !column.needs)
  .map((column) => (column.field === "id" ? { ...column, title: "Session" } : column));

const GPU_COLUMNS = [
  { title: "GPU", cell: (gpu) => [gpu.parent && h("span.muted", "└ "), gpu.uuid] },
  { title: "PCI", cell: (gpu) => gpu.pci ?? UNKNOWN },
  { title: "Model", cell: (gpu) => clipped(gpu.model) },
  metered("Busy", "util"),
  number("SMs", "sm_activity", percent),
  number("Memory", "mem_total", size),
  number("Used", "mem_used", size),
  number("Power", "power_w", watts),
  number("°C", "temperature_c"),
  number("Errors", "errors"),
  { title: "Xids", cell: ({ health }) => (health?.xids ? health.xids.map((xid) => xid.code).join(", ") || "none" : UNKNOWN) },
  { title: "Throttled", cell: (gpu) => (gpu.throttled ? gpu.throttled.map(words).join(", ") || "no" : UNKNOWN) },
];

const reading = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 6 }) ?? UNKNOWN;

const EXTRA_COLUMNS = [
  { title: "Series", class: "prose", cell: ([series]) => series },
  { title: "Value", number: true, cell: ([, value]) => reading(value) },
];

const DRAIN_COLUMNS = [
  { title: "From", field: "since", cell: (drain) => minute(drain.since) },
  { title: "For", number: true, cell: (drain, now) => [since(drain.since, drain.until ?? now), !drain.until && " so far"] },
  { title: "State", cell: ({ state, flags = [] }) => [state, ...flags].filter(Boolean).map(words).join(", ") },
  { title: "Reason", class: "prose", cell: (drain) => drain.reason ?? UNKNOWN },
];

export const node = {
  title: ({ name }) => name,

  async load({ name, query }, summary) {
    const [cluster, detail] = await Promise.all([summary, get(["nodes", name])]);
    const past = { since: cluster.now - PAST_DAYS * 86_400_000 };
    const [jobs, unlisted, history, finished, drains, findings] = await Promise.all([
      get("jobs", { node: name }),
      get("unlisted", { node: name, sort: "-cpus_used" }),
      getStored(cluster, ["nodes", name, "history"], periodOf(query, cluster.now)),
      getFinished(cluster, { node: name, since: `${PAST_DAYS}d` }, query),
      getStored(cluster, ["nodes", name, "drains"], past),
      getStored(cluster, "findings", { nodes: [detail.node.name, detail.node.host], resolved: "any", ...past }),
    ]);
    markAwaited([detail.node], cluster);
    const byId = new Map(jobs.items.map((job) => [job.id, job]));
    return { ...detail, jobs: byId, unlisted: unlisted.items, history, finished, drains, findings: findings.items ?? detail.findings };
  },

  view({ node, sample, parts = [], findings, jobs, unlisted, history, finished, drains }, { query }, cluster) {
    const rows = parts.map(({ job: id, user, cpus_alloc, cpu_efficiency, mem_alloc, gpus_alloc, measured }) => {
      const here = { cpus_alloc, cpu_efficiency, mem_alloc, gpus_alloc, cpus_used: measured?.cpus_used, mem: measured?.mem };
      return { ...jobs.get(id), id, user, ...here, time: jobs.has(id) ? timeSoFar(jobs.get(id), cluster.now) : null };
    });
    const noJobs = cluster.viewer ? "You have no job here." : node.up ? "No job is running here." : "No job is known here.";
    const title = node.sessions ? "Sessions" : "Jobs";
    const columns = fitting(node.sessions ? SESSION_COLUMNS : PART_COLUMNS, cluster);
    const userColumns = fitting(UNLISTED_COLUMNS, cluster).filter(({ field }) => field !== "node");
    return [
      heading("Node", node.name, nodeState(node), node.reason && h("span.muted", node.reason)),
      about(node, sample, cluster.now),
      problems(node, sample, cluster.now).map((text) => h("p.notice", text)),
      disagreement(node, parts, cluster),
      node.unlisted && h("p.muted", "The scheduler does not list this node, so it is no part of the cluster's capacity. ",
        "If it is a compute node, give its agent the scheduler's name for it with ", h("code", "--node"), "."),
      h(".tiles",
        resourceTile("CPUs", amount, { used: node.cpus_used, allocated: node.cpus_alloc, total: node.cpus }),
        resourceTile("Memory", size, { used: node.mem_used, allocated: node.mem_alloc, total: node.mem_total }),
        node.gpus > 0 && resourceTile("GPUs", amount, { used: node.gpus_used, allocated: node.gpus_alloc, total: node.gpus })),
      findingsCard("Findings", findings, cluster.now),
      unlisted.length > 0 && card("Users", null, localTable("Users", userColumns, unlisted, cluster.now)),
      card(title, null, rows.length ? localTable(title, columns, sorted(rows, "-cpus_used"), cluster.now) : note(noJobs)),
      plotsCard(history, periodChoices(query), (values) => [...plots(values), ...extraPlots(history.extra)]),
      sample?.extra && card("Site measurements", null, table("Site measurements", EXTRA_COLUMNS, Object.entries(sample.extra))),
      sample?.gpus?.length > 0 && card("GPU devices", null, table("GPU devices", GPU_COLUMNS, sample.gpus)),
      !node.unlisted && finishedCard(finished, query, cluster),
      drains.length > 0 && card(`Out of service in the last ${PAST_DAYS} days`, null, localTable("Drains", DRAIN_COLUMNS, drains, cluster.now)),
    ];
  },
};

function about(node, sample, now) {
  return facts([
    ["Queues", commas((node.queues ?? []).map(queueLink))],
    ["Host name", node.host],
    ["Load", sample?.load?.map(amount).join(" / ")],
    ["CPU power", watts(node.power_w)],
    ["Up for", duration(sample?.uptime)],
    ["Kernel", sample?.uname?.release],
    ["Agent", sample?.agent_version],
    ["Sampled", node.sampled && `${since(node.sampled, now)} ago`],
  ]);
}

/** Agents see a job start or end before the scheduler is next asked. */
function disagreement(node, parts, { scheduler, viewer }) {
  if (!scheduler || !node.up || node.unlisted || node.sessions || node.cpus_alloc == null) return null;
  const held = parts.reduce((sum, part) => sum + (part.cpus_alloc ?? 0), 0);
  const differs = held > node.cpus_alloc || parts.some((part) => !part.measured) || (!viewer && !parts.length && node.cpus_alloc > 0);
  return differs && h("p.notice", `The scheduler's side is ${duration(scheduler.age)} old, and differs from the jobs that the node reports. `,
    "Its state and what is allocated catch up with a job's start or end at the next poll.");
}

function problems(node, sample, now) {
  if (node.isAwaited) return [];
  if (!node.up) {
    const last = node.sampled ? `Its last sample was ${since(node.sampled, now)} ago` : "No sample has come from it";
    return [`This node is not reporting. ${last}, so its use is unknown.`];
  }
  const failed = Object.entries(sample?.sources ?? {}).filter(([, health]) => health !== "ok");
  return failed.map(([source, why]) => `The agent cannot read ${source}: ${why}`);
}

function plots(values) {
  const times = (shares, wholes) => shares?.map((share, index) => (share == null || !wholes?.[index] ? null : share * wholes[index]));
  const resource = (title, format, used, allocated, total) => ({
    title,
    format,
    series: [area("Used", used), line("Allocated", allocated), limit("Total", total)],
  });
  const traffic = ([kind, title, inward, outward]) => ({
    title,
    format: rate,
    series: [area(inward, values[`${kind}_read_rate`]), line(outward, values[`${kind}_write_rate`])],
  });
  return [
    resource("CPUs", amount, times(values.cpu_busy, values.cpus), values.cpus_alloc, values.cpus),
    resource("Memory", size, values.mem_used, values.mem_alloc, values.mem_total),
    values.gpus && resource("GPUs", amount, times(values.gpu_util, values.gpus), values.gpus_alloc, values.gpus),
    { title: "Load", format: amount, series: [area("Over a minute", values.load1), limit("CPUs", values.cpus)] },
    { title: "Waiting for I/O", format: percent, series: [area("Share of CPU time", values.cpu_iowait)] },
    ...TRAFFIC.map(traffic),
    { title: "Power", format: watts, series: [area("CPUs and memory", values.power_w), line("GPUs", values.gpu_power_w)] },
  ].filter(Boolean);
}

/** One plot for each name, with a line for each set of labels. Plots begin at zero, so none shows a negative series. */
function extraPlots(extra = {}) {
  const byName = new Map();
  for (const [series, values] of Object.entries(extra).filter(([, all]) => !all.some((value) => value < 0))) {
    const [name] = series.split("{", 1);
    byName.set(name, [...(byName.get(name) ?? []), line(series.slice(name.length + 1, -1) || "Value", values)]);
  }
  return [...byName].slice(0, MOST_EXTRA_PLOTS).map(([title, lines]) => ({ title, format: reading, series: lines.slice(0, MOST_EXTRA_LINES) }));
}
