// One job or array. Its outcome, efficiency and advice are the server's, and so the same as in `nodetide job`.

import { get, getPage, getStored } from "./api.js";
import { clipped, fitting, JOB_COLUMNS, metered, number, timeSoFar } from "./columns.js";
import { h } from "./dom.js";
import { amount, capital, counted, duration, moment, percent, rate, size } from "./format.js";
import { diagnosisCard, nodesOverTimeCard, programsCard, stepsCard } from "./job-inside.js";
import { area, limit, line, plotsCard } from "./plot.js";
import { zoomOf, zoomOutButton } from "./plot-period.js";
import { localTable, offsetOf, PAGE_SIZE, pagedTable, sorted } from "./table.js";
import { bar, card, choices, commas, facts, findingsCard, heading, jobLink, jobState, link, note, queueLink, tile } from "./widgets.js";

const RESOURCES = { cpu: "CPUs", memory: "Memory", gpu: "GPUs", time: "Time limit" };
const MOST_NAMED_NODES = 6;

const NODE_COLUMNS = [
  { title: "Node", field: "node", cell: ({ node, silent }) => [link("nodes", node), " ", silent && h("span.state.bad", "not reporting")] },
  number("CPUs", "cpus_alloc"),
  number("Mean CPUs used", "cpus_used"),
  metered("CPU efficiency", "cpu_efficiency"),
  number("Memory", "mem_alloc", size),
  number("Peak memory", "mem_peak", size),
  metered("Of allocated", "mem_efficiency"),
  number("Anonymous", "mem_anon", size),
  number("Shared", "mem_shared", size),
  number("Cache", "mem_cache", size),
  number("Kernel peak", "mem_kernel_peak", size),
  number("GPUs", "gpus_alloc"),
  metered("GPU efficiency", "gpu_efficiency"),
];
const TASK_COLUMNS = [
  { title: "Task", field: "display_id", cell: jobLink },
  ...JOB_COLUMNS.filter((column) => !["id", "name", "user"].includes(column.field)),
];

export const job = {
  title: ({ name }) => `Job ${name}`,

  async load({ name, query }, cluster) {
    const detail = await get(["jobs", name]);
    const hasPlots = !detail.tasks && detail.job.start != null;
    const taskPage = detail.tasks_omitted && await getPage(["jobs", name, "tasks"], { state: query.state }, offsetOf(query), PAGE_SIZE);
    const history = hasPlots ? await getStored(await cluster, ["jobs", detail.job.id, "history"], zoomOf(query) ?? {}) : null;
    if (history && detail.job.state === "running" && !zoomOf(query)) history.now = (await cluster).now;
    return { ...detail, taskPage, history };
  },

  view(detail, { name, query }, cluster) {
    const { job, tasks, review, history } = detail;
    const onItsNodes = findingsCard("Findings on its nodes", detail.node_findings, cluster.now);
    return [
      heading(tasks ? (job.het_id ? "Heterogeneous job" : "Array") : job.unlisted ? "Outside the scheduler" : "Job", tasks ? name : (job.display_id ?? job.id), h("span.name", job.name), !tasks && jobState(job.state)),
      about(detail),
      h("p.outcome", { class: review.failed && "bad" }, review.outcome),
      diagnosisCard(review),
      review.failed && onItsNodes,
      partial(job, tasks, review.nodes ?? []),
      review.efficiency && h(".tiles", review.efficiency.map(efficiencyTile)),
      h(".pair", findingsCard("Findings", detail.findings, cluster.now), adviceCard(review)),
      review.earlier_runs && card("Earlier runs", null, h("ul.advice", review.earlier_runs.map((text) => h("li", text)))),
      !review.failed && onItsNodes,
      stepsCard(review, detail.scheduled?.steps_omitted, cluster.now),
      h(".pair", programsCard(review), nodesOverTimeCard(history, review.nodes ?? [])),
      history && plotsCard(history, zoomOutButton(query), (values) => plots(values, history, review.nodes ?? []), omitted(history)),
      review.nodes && nodesCard(review.nodes),
      tasks && tasksCard(detail, query, cluster),
    ];
  },
};

function about({ job, tasks, scheduled }) {
  const asks = job.state === "pending" && [
    job.nodes && counted(job.nodes, "node"),
    job.cpus_alloc && counted(job.cpus_alloc, "CPU"),
    job.mem_alloc && size(job.mem_alloc),
    job.gpus_alloc && counted(job.gpus_alloc, "GPU"),
    job.time_limit && duration(job.time_limit),
  ].filter(Boolean).join(", ");
  return facts([
    ["User", link("users", job.user)],
    ["Account", job.account],
    ["Queue", commas((job.queues ?? []).map(queueLink))],
    ["QOS", scheduled?.qos],
    ["Array", !tasks && link("jobs", job.array_id)],
    ["Part of", !tasks && link("jobs", job.het_id)],
    ["Waits for", scheduled?.depends_on && commas(scheduled.depends_on.map((id) => link("jobs", id)))],
    ["Asks for", asks],
    ["Nodes", !tasks && scheduled?.node_list && clipped(scheduled.node_list)],
    ["In swap now", !tasks && job.mem_swap > 0 && size(job.mem_swap)],
    ["Submitted", moment(job.submit)],
    ["Waited", job.start != null && job.waiting_since != null && duration(Math.max(0, job.start - job.waiting_since) / 1000)],
    ["Started", moment(job.start)],
    ["Ended", !tasks && moment(job.end)],
    ["Restarts", scheduled?.restarts || null],
    ["Folder", scheduled?.work_dir && h("code", scheduled.work_dir)],
    ["Output", !tasks && scheduled?.output_file && h("code", scheduled.output_file)],
  ]);
}

function partial(job, tasks, nodes) {
  const silent = nodes.filter((node) => node.silent).map(({ node }) => link("nodes", node));
  const reporting = job.nodes_reporting ?? 0;
  const isPartial = !tasks && job.state === "running" && reporting < job.nodes;
  return isPartial && h("p.notice", `${reporting} of its ${counted(job.nodes, "node")} report it now, so its present use is not wholly known.`,
    silent.length > 0 && [" Not reporting: ", commas(silent.slice(0, MOST_NAMED_NODES)), silent.length > MOST_NAMED_NODES && ` and ${amount(silent.length - MOST_NAMED_NODES)} more`, "."]);
}

function efficiencyTile({ resource, share, text }) {
  if (share == null) return tile(RESOURCES[resource], null, text, null);
  return tile(RESOURCES[resource], percent(share), "used", bar(share), text);
}

function adviceCard({ advice, command_line: command, caveat }) {
  return advice && card("Next time", null,
    h("ul.advice", advice.map((text) => h("li", text))),
    command && h("pre.command", { tabindex: 0 }, command),
    caveat && note(caveat));
}

/** The server pages a large array, in the order in which its tasks started. */
function tasksCard({ job, tasks, taskPage, review }, query, cluster) {
  const columns = fitting(TASK_COLUMNS, cluster);
  const title = job.het_id ? "Components" : "Tasks";
  const states = Object.keys(review.task_states).map((state) => [state, capital(state.replaceAll("_", " "))]);
  const filter = (states.length > 1 || query.state) && choices("Show", "state", { all: "All", ...Object.fromEntries(states) }, query, { offset: null });
  if (taskPage) return card(title, filter, pagedTable(title, columns, taskPage, cluster.now, query, null));
  const rows = tasks.filter(({ state }) => [query.state ?? state].flat().includes(state)).map((task) => ({ ...task, time: timeSoFar(task, cluster.now) }));
  return card(title, filter, localTable(title, columns, sorted(rows, "display_id"), cluster.now));
}

function nodesCard(nodes) {
  const columns = NODE_COLUMNS.filter(({ field }) => nodes.some((node) => node[field] != null));
  return card("By node", null, localTable("By node", columns, nodes.toSorted((a, b) => Boolean(b.silent) - Boolean(a.silent))),
    note("Peak is the most memory that could not be reclaimed. Cache can be reclaimed, and the kernel's peak includes it."));
}

function omitted({ nodes_omitted: count }) {
  return count > 0 && `${counted(count, "node")} left out. Those shown are the least busy, and those with the most memory.`;
}

function plots(values, { times, by_node: byNode = {} }, nodes) {
  const silent = new Set(nodes.filter((node) => node.silent).map(({ node }) => node));
  const eachNode = (title, format, column, held) => {
    const measured = Object.entries(byNode).filter(([, columns]) => columns[column]).map(([name, columns]) => [name, columns[column]]);
    const limits = [...new Set(nodes.map((node) => node[held]).filter(Boolean))].sort((a, b) => b - a);
    const bounds = limits.length > 2 ? [limits[0], limits.at(-1)] : limits;
    return {
      title: measured.length > 1 ? `${title}, on each node` : title,
      format,
      series: [...nodeSeries(measured, silent), ...bounds.map((bound) => limit("Limit", times.map(() => bound)))],
    };
  };
  return [
    eachNode("CPUs", amount, "cpus_used", "cpus_alloc"),
    eachNode("Memory", size, "mem_peak", "mem_alloc"),
    eachNode("GPUs", amount, "gpus_used", "gpus_alloc"),
    { title: "GPU memory", format: size, series: [area("Used", values.gpu_mem)] },
    { title: "Disk traffic", format: rate, series: [area("Read", values.io_read_rate), line("Written", values.io_write_rate)] },
  ];
}

function nodeSeries(all, silentNodes) {
  // A history has the agents' names for nodes, which may be qualified.
  const isSilent = ([name]) => silentNodes.has(name) || silentNodes.has(name.split(".")[0]);
  const silent = all.filter(isSilent).map(([name, values], index) => (index < 2 ? line(`${name} (not reporting)`, values) : { values, style: "faint" }));
  return [...reportingSeries(all.filter((each) => !isSilent(each))), ...silent];
}

/** Of many nodes, name only the lowest and the highest: one of those is the one that differs. */
function reportingSeries(measured) {
  if (measured.length <= MOST_NAMED_NODES) return measured.map(([name, values]) => (measured.length > 1 ? line : area)(name, values));
  const mean = (values) => values.reduce((sum, value) => sum + (value ?? 0), 0) / values.filter((value) => value != null).length;
  const [lowest, ...rest] = measured.toSorted(([, a], [, b]) => mean(a) - mean(b));
  const highest = rest.pop();
  return [
    line(`${lowest[0]} (lowest)`, lowest[1]),
    line(`${highest[0]} (highest)`, highest[1]),
    ...rest.map(([, values]) => ({ values, style: "faint" })),
  ];
}
