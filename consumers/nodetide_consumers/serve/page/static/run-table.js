// Stored runs as a table, and the card that shows the latest of them on another page.

import { href } from "./address.js";
import { getStored } from "./api.js";
import { clipped, fitting, forAllocations, linked, metered, number } from "./columns.js";
import { h } from "./dom.js";
import { duration, minute } from "./format.js";
import { table } from "./table.js";
import { card, choices, jobLink, jobState, note } from "./widgets.js";

const RUNS_ON_A_CARD = 10;

const exit = ({ signal, exit_code: code }) => (signal ? ` signal ${signal}` : code ? ` exit ${code}` : null);

const COLUMNS = [
  { title: "Job", cell: jobLink },
  { title: "Name", cell: (run) => clipped(run.name) },
  { ...linked("User", "user", "users"), class: "minor" },
  { title: "State", cell: (run) => [jobState(run.state), h("span.muted", exit(run))] },
  { title: "Started", class: "minor", cell: (run) => minute(run.start) },
  { ...number("Time", "elapsed", duration), class: "minor" },
  forAllocations({ ...number("CPUs", "cpus_alloc"), class: "minor" }),
  forAllocations(metered("CPU efficiency", "cpu_efficiency")),
  forAllocations(metered("Peak memory", "mem_efficiency")),
  forAllocations(number("Wasted core-h", "wasted_core_hours")),
];
const GPU_COLUMNS = [metered("GPU efficiency", "gpu_efficiency"), number("Wasted GPU-h", "wasted_gpu_hours")];

export function runTable(label, runs, cluster, without = null) {
  // Imported runs have allocations whatever the cluster runs now.
  const columns = runs.some((run) => run.cpus_alloc) ? COLUMNS : fitting(COLUMNS, cluster);
  const all = [...columns, ...(runs.some((run) => run.gpus_alloc) ? GPU_COLUMNS : [])];
  return table(label, all.filter(({ field }) => !without || field !== without), runs, cluster.now);
}

export function orderChoices(option, query, cluster) {
  const labels = { end: "Latest", waste: "Most CPU waste", ...(cluster.capacity.gpus > 0 && { gpu_waste: "Most GPU waste" }) };
  return choices("Order", option, labels, query, { offset: null });
}

/** The most wasteful are those of the last month. */
export async function getFinished(cluster, filters, { finished: sort }) {
  const asked = { ...filters, sort, since: sort ? "30d" : filters.since };
  return { asked, runs: await getStored(cluster, "runs", { ...asked, state: "finished", limit: RUNS_ON_A_CARD }) };
}

export function finishedCard({ asked, runs }, query, cluster) {
  const title = "Finished jobs";
  const tools = h(".tools", orderChoices("finished", query, cluster), h("a", { href: href("runs", "", asked) }, "Search all past jobs"));
  const rows = runs.length > 0 && runTable(title, runs, cluster, asked.user && "user");
  return cluster.has_history && card(title, tools, rows || note(runs.problem ?? "No such job is stored."));
}
