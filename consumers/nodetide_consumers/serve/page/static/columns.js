// The columns of the tables of nodes, jobs, users and findings.

import { h, printable } from "./dom.js";
import { amount, duration, asTitle, since, size, UNKNOWN, watts } from "./format.js";
import { commas, jobLink, jobState, link, meter, nodeState, queueLink, severity, silenceNote } from "./widgets.js";

export const number = (title, field, format = amount) => ({ title, field, number: true, cell: (row) => format(row[field]) });
export const metered = (title, field) => number(title, field, meter);
export const linked = (title, field, section) => ({ title, field, cell: (row) => link(section, row[field]) });
export const clipped = (text) => (text == null ? UNKNOWN : h("span.clipped", { title: printable(text) }, text));

const count = (title, field) => number(title, field, (value) => amount(value ?? 0)); // the API leaves out a count of 0
const queues = { title: "Queue", field: "queues", cell: (row) => (row.queues ? commas(row.queues.map(queueLink)) : UNKNOWN) };
export const forGpus = (column) => ({ ...column, needs: (cluster) => cluster.capacity.gpus });
const forScheduler = (column) => ({ ...column, needs: hasQueues });
export const forAllocations = (column) => ({ ...column, needs: (cluster) => hasQueues(cluster) || cluster.jobs.cpus_alloc });

/** The `fork` scheduler only lists a machine's processes, which neither wait nor hold anything. */
export function hasQueues({ scheduler }) {
  return scheduler != null && scheduler.name !== "fork";
}

/** Leave out the columns that would be empty throughout this cluster. */
export const fitting = (columns, cluster) => columns.filter((column) => !column.needs || column.needs(cluster));

/** The seconds that a job has run for, or while it is pending has waited for. */
export function timeSoFar(job, now) {
  const began = job.state === "pending" ? job.waiting_since : job.start;
  return began == null ? null : ((job.end ?? now) - began) / 1000 - (job.time_suspended ?? 0);
}

function jobTime(job, now) {
  if (job.state === "pending") return h("span.muted", job.waiting_since == null ? "kept back" : `waits ${since(job.waiting_since, now)}`);
  return [duration(timeSoFar(job, now)), job.time_limit != null && h("span.muted", ` / ${duration(job.time_limit)}`)];
}

const PARTIAL = "* Not all of these jobs' nodes report them yet, or any more. The efficiency is that of the other jobs.";
const cpuEfficiency = {
  ...metered("CPU efficiency", "cpu_efficiency"),
  cell: (row) => [meter(row.cpu_efficiency), row.jobs_partial > 0 && h("span.asterisk", { title: PARTIAL }, "*")],
  footnote: (rows) => rows.some((row) => row.jobs_partial > 0) && PARTIAL,
};

const USE_COLUMNS = [
  forAllocations(number("CPUs", "cpus_alloc")),
  number("CPUs used", "cpus_used"),
  forAllocations(cpuEfficiency),
  number("Memory", "mem_used", size),
  forAllocations(metered("Of allocated", "mem_efficiency")),
  forGpus(number("GPUs", "gpus_alloc", (gpus) => amount(gpus || null))),
  forGpus(metered("GPU efficiency", "gpu_efficiency")),
];

export const NODE_COLUMNS = [
  linked("Node", "name", "nodes"),
  { title: "State", field: "state", cell: (node) => [nodeState(node), node.reason && h("span.muted", " ", clipped(node.reason))] },
  forScheduler(queues),
  number("Jobs", "jobs"),
  number("CPUs", "cpus"),
  forScheduler(number("Allocated", "cpus_alloc")),
  metered("CPU busy", "cpu_busy"),
  number("Load", "load1"),
  number("Memory", "mem_total", size),
  metered("Memory used", "mem_share"),
  forGpus(number("GPUs", "gpus")),
  forGpus(metered("GPU busy", "gpu_busy")),
  { ...number("CPU power", "power_w", watts), needs: (cluster) => cluster.capacity.power_w },
];

export const JOB_COLUMNS = [
  { title: "Job", field: "id", cell: jobLink },
  { title: "Name", field: "name", cell: (job) => clipped(job.name) },
  linked("User", "user", "users"),
  forScheduler(queues),
  { title: "State", field: "state", cell: (job) => [jobState(job.state), job.state === "pending" && job.reason && h(".muted.reason", clipped(job.reason))] },
  { title: "Time", field: "time", number: true, cell: jobTime },
  forScheduler(number("Nodes", "nodes")),
  ...USE_COLUMNS,
];

export const USER_COLUMNS = [
  linked("User", "name", "users"),
  count("Running", "jobs_running"),
  forScheduler(number("Pending", "jobs_pending")),
  ...USE_COLUMNS,
];

export const UNLISTED_COLUMNS = [
  { title: "User", field: "user", cell: (use) => clipped(use.user) },
  linked("Node", "node", "nodes"),
  number("Sessions", "sessions"),
  number("Processes", "procs"),
  number("CPUs used", "cpus_used"),
  number("Memory", "mem_used", size),
  { ...number("GPUs used", "gpus_used"), needs: (cluster) => cluster.unlisted?.gpus },
];

export const QUEUE_COLUMNS = [
  { title: "Queue", field: "name", cell: (queue) => [queueLink(queue.name), queue.available === false && h("span.muted", " closed")] },
  number("Nodes", "nodes"),
  count("Running", "jobs_running"),
  number("Pending", "jobs_pending"),
  number("CPUs", "cpus"),
  number("Allocated", "cpus_alloc"),
  number("Used", "cpus_used"),
  cpuEfficiency,
];

export const ago = (title, field) => ({ title, field, number: true, cell: (row, now) => row[field] && `${since(row[field], now)} ago` });

export const FINDING_COLUMNS = [
  { title: "Severity", field: "severity", highestFirst: true, cell: severity },
  { title: "Finding", field: "rule", cell: (finding) => link("findings", finding.id, asTitle(finding.rule)) },
  { title: "What is wrong", class: "prose", cell: (finding) => [finding.summary, silenceNote(finding)] },
  linked("Job", "job", "jobs"),
  linked("User", "user", "users"),
  {
    title: "Nodes",
    field: "nodes",
    cell: (finding) => [link("nodes", finding.nodes?.[0]), finding.node_count > 1 && h("span.muted", ` +${amount(finding.node_count - 1)}`)],
  },
  ago("Opened", "opened"),
];
