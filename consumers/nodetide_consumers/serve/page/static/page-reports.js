// Who wasted most in a period, and the usage report by any grouping.

import { href } from "./address.js";
import { getStored, urlOf } from "./api.js";
import { clipped, metered, number } from "./columns.js";
import { h } from "./dom.js";
import { amount, asTitle, counted, duration, percent } from "./format.js";
import { localTable, table } from "./table.js";
import { bar, card, choices, field, note, tile } from "./widgets.js";

const GROUPS = ["user", "account", "queue", "qos", "name", "state", "size", "day", "week", "month"];
const TITLES = { qos: "QOS", name: "Job name", size: "Size" };
const DATES = ["day", "week", "month"];
const RESOURCES = {
  cpu: { wasted: "wasted_core_hours", held: "core_hours", efficiency: "cpu_efficiency", unit: "core-hours", sort: "waste" },
  gpu: { wasted: "wasted_gpu_hours", held: "gpu_hours", efficiency: "gpu_efficiency", unit: "GPU-hours", sort: "gpu_waste" },
};
const RANKED = 10;
const MOST_ROWS = 500;

const FIGURES = [
  number("Jobs", "jobs"),
  number("Core-hours", "core_hours"),
  metered("CPU efficiency", "cpu_efficiency"),
  number("Wasted core-h", "wasted_core_hours"),
  number("GPU-hours", "gpu_hours"),
  number("Wasted GPU-h", "wasted_gpu_hours"),
  number("Median wait", "median", duration),
  number("95% within", "p95", duration),
  number("kWh", "energy_kwh"),
  number("kg CO₂", "co2_kg"),
  number("Cost", "cost"),
];

const titleOf = (group) => TITLES[group] ?? asTitle(group);

export const reports = {
  title: () => "Reports",
  isPast: true,

  async load({ query }, summary) {
    const cluster = await summary;
    const scope = { since: query.since ?? "30d", until: query.until, user: query.user, account: query.account, partition: query.queue };
    const [resource, by] = [query.resource === "gpu" ? RESOURCES.gpu : RESOURCES.cpu, GROUPS.includes(query.by) ? query.by : "user"];
    const asked = [
      [{ by: "cluster" }],
      [{ by: "user", sort: resource.wasted }, RANKED],
      [{ by: "account", sort: resource.wasted }, RANKED],
      [{ by }, MOST_ROWS],
    ];
    const [total, users, accounts, report] = await Promise.all(asked.map(async ([options, limit]) => {
      const rows = await getStored(cluster, "report", { ...scope, ...options, limit });
      return { rows, by: options.by, csv: urlOf("report", { ...scope, ...options, format: "csv" }) };
    }));
    const problem = [total, users, accounts, report].find(({ rows }) => rows.problem)?.rows.problem;
    return { problem, total: total.rows[0], users, accounts, report, resource, scope };
  },

  view({ problem, total, users, accounts, report, resource, scope }, { query }) {
    const ranking = (title, answer) => rankingCard(title, answer, resource, scope);
    return [
      h("section.card",
        h("header", h("h1", "Reports"), h(".tools",
          total?.gpu_hours > 0 && choices("Resource", "resource", { cpu: "CPUs", gpu: "GPUs" }, query),
          choices("Period", "since", { "30d": "30d", "7d": "7d", "1d": "24h", "365d": "1y" }, query, { until: null }))),
        h(".fields",
          field("Since", "since", query, { placeholder: "30d" }),
          field("Until", "until", query, { placeholder: "now" }),
          field("User", "user", query),
          field("Account", "account", query),
          field("Queue", "queue", query)),
        !total && note(problem ?? "No stored job ran in this period.")),
      total && !problem && [
        tiles(total),
        total.uncovered_hours > 0 && h("p.muted", `The history lacks ${duration(total.uncovered_hours * 3600)} of this period.`),
        h(".pair", ranking("Users who waste most", users), ranking("Accounts that waste most", accounts)),
        reportCard(report, query, scope),
      ],
    ];
  },
};

function tiles(total) {
  const waste = ({ wasted, held, efficiency, unit }, label) =>
    total[held] > 0 && tile(label, amount(total[wasted]), `${unit} wasted`, bar(total[efficiency]),
      total[efficiency] == null ? `${amount(total[held])} held, not measured` : `${percent(total[efficiency])} efficiency, ${amount(total[held])} held`);
  const { median, p95 } = withWaits(total);
  return h(".tiles",
    tile("Jobs", amount(total.jobs), "ran", null, median != null && `Half waited up to ${duration(median)}, and 95% up to ${duration(p95)}`),
    waste(RESOURCES.cpu, "CPUs"),
    waste(RESOURCES.gpu, "GPUs"),
    total.energy_kwh != null && tile("Energy", amount(total.energy_kwh), "kWh", null,
      total.co2_kg != null && h("span", `${amount(total.co2_kg)} kg CO₂`),
      total.energy_coverage != null && h("span", `measured on ${percent(total.energy_coverage)} of core-hours`)));
}

const withWaits = (row) => ({ ...row, median: row.eligible_wait_p50_s ?? row.wait_p50_s, p95: row.eligible_wait_p95_s ?? row.wait_p95_s });
const csvLink = ({ csv, by }) => h("a", { href: csv, download: `report-by-${by}.csv` }, "CSV");

/** A row leads to its jobs, where the list of jobs can be filtered by it. */
function keyColumn(by, { partition: queue, ...scope }, sort = null) {
  const isFilter = ["user", "account", "queue", "name", "state"].includes(by);
  const cell = (row) => isFilter && row[by] != null ? h("a", { href: href("runs", "", { ...scope, queue, [by]: row[by], sort }) }, clipped(row[by])) : clipped(row[by]);
  return { title: titleOf(by), field: by, cell };
}

function rankingCard(title, answer, { wasted, held, efficiency, unit, sort }, scope) {
  const rows = answer.rows.filter((row) => row[wasted] > 0);
  const columns = [
    keyColumn(answer.by, scope, sort),
    number(`Wasted ${unit}`, wasted),
    { title: "", class: "ranked", cell: (row) => bar(row[wasted] / rows[0][wasted]) },
    number("Efficiency", efficiency, percent),
    number("Held", held),
  ];
  return card(title, csvLink(answer), rows.length ? table(title, columns, rows) : note("No waste was measured."));
}

function reportCard(report, query, scope) {
  const rows = (DATES.includes(report.by) ? report.rows.toReversed() : report.rows).map(withWaits);
  const columns = [keyColumn(report.by, scope), ...FIGURES.filter(({ field }) => rows.some((row) => row[field]))];
  const groups = choices("Group by", "by", Object.fromEntries(GROUPS.map((group) => [group, titleOf(group)])), query);
  return card("Usage", h(".tools", groups, csvLink(report)), localTable("Usage", columns, rows),
    rows.length === MOST_ROWS && note(`These are the first ${counted(MOST_ROWS, "row")}. The CSV has all.`));
}
