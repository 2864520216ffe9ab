// One user.

import { get, getPage, getStored } from "./api.js";
import { fitting, JOB_COLUMNS } from "./columns.js";
import { h } from "./dom.js";
import { amount, counted, size } from "./format.js";
import { area, line, plotsCard } from "./plot.js";
import { periodChoices, periodOf } from "./plot-period.js";
import { finishedCard, getFinished } from "./run-table.js";
import { offsetOf, PAGE_SIZE, pagedTable } from "./table.js";
import { card, empty, findingsCard, heading, note, resourceTile, searchBox, tile } from "./widgets.js";

const SORT = "-cpus_used";
const COLUMNS = JOB_COLUMNS.filter((column) => column.field !== "user");

export const user = {
  title: ({ name }) => name,

  async load({ name, query }, summary) {
    const cluster = await summary;
    const isOther = cluster.viewer && cluster.viewer !== name;
    if (isOther && !cluster.viewer_accounts) return { isHidden: true };
    // The list, not the user's own route: someone with no job now still has a history.
    const [users, jobs, findings, history, finished] = await Promise.all([
      get("users", { name }),
      getPage("jobs", { user: name, sort: query.sort ?? SORT, search: query.search }, offsetOf(query), PAGE_SIZE),
      get("findings", { user: name }),
      isOther ? null : getStored(cluster, ["users", name, "history"], periodOf(query, cluster.now)),
      getFinished(cluster, { user: name }, query),
    ]);
    return { totals: users.items[0], jobs, findings: findings.items, history, finished };
  },

  view({ isHidden, totals, jobs, findings, history, finished }, { name, query }, cluster) {
    if (isHidden) return empty("Not shown", "You can see only your own jobs.");
    const hasPast = finished.runs.length !== 0 || query.finished || Object.keys(history?.values ?? {}).length > 0;
    if (!totals && !jobs.total && !hasPast) return empty("Not found", `No job of a user called ${name} is known, now or in the history.`);
    const noJobs = query.search ? "Nothing matches." : "No job is running or waiting.";
    return [
      heading("User", name),
      totals && tiles(totals),
      totals?.jobs_partial > 0 && h("p.notice", `Nodes are not reporting for ${counted(totals.jobs_partial, "job")}, so use may be higher than shown.`),
      findingsCard("Open findings", findings, cluster.now),
      history && plotsCard(history, periodChoices(query), plots),
      card("Jobs", searchBox("Search jobs", query),
        jobs.total ? pagedTable("Jobs", fitting(COLUMNS, cluster), jobs, cluster.now, query, SORT) : note(noJobs)),
      finishedCard(finished, query, cluster),
    ];
  },
};

function tiles(totals) {
  return h(".tiles",
    tile("Jobs", amount(totals.jobs_running ?? 0), "running", null, totals.jobs_pending != null && `${amount(totals.jobs_pending)} pending`),
    resourceTile("CPUs", amount, { used: totals.cpus_used, allocated: totals.cpus_alloc || null, efficiency: totals.cpu_efficiency }),
    resourceTile("Memory", size, { used: totals.mem_used, allocated: totals.mem_alloc || null, efficiency: totals.mem_efficiency }),
    totals.gpus_alloc > 0 && resourceTile("GPUs", amount, { used: totals.gpus_used, allocated: totals.gpus_alloc, efficiency: totals.gpu_efficiency }));
}

function plots(values) {
  const resource = (title, format, used, allocated) => ({ title, format, series: [area("Used", used), line("Allocated", allocated)] });
  return [
    resource("CPUs", amount, values.cpus_used, values.cpus_alloc),
    resource("Memory", size, values.mem, values.mem_alloc),
    resource("GPUs", amount, values.gpus_used, values.gpus_alloc?.some(Boolean) ? values.gpus_alloc : null),
    { title: "Jobs", format: amount, series: [area("Running", values.jobs_running), line("Pending", values.jobs_pending)] },
  ];
}
