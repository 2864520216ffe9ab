// Use and allocation against capacity, and the queue, over days to a year.

import { get, getStored } from "./api.js";
import { h } from "./dom.js";
import { amount, duration } from "./format.js";
import { area, limit, line, plotsCard } from "./plot.js";
import { LONG_PERIODS, periodChoices, periodOf } from "./plot-period.js";
import { field } from "./widgets.js";

export const capacity = {
  title: () => "Capacity",
  isPast: true,

  async load({ query }, summary) {
    const cluster = await summary;
    const asked = { queue: query.queue, account: query.account, ...periodOf(query, cluster.now, LONG_PERIODS) };
    const [history, queues] = await Promise.all([getStored(cluster, "load", asked), get("queues")]);
    return { history, problem: history.problem, queues: queues.items.map(({ name }) => [name, name]) };
  },

  view({ history, queues }, { query }) {
    const footnote = "A job's mean use is spread over the time that it ran, and a wait is shown when it ends. Drag across a plot to zoom.";
    return [
      h("section.card",
        h("header", h("h1", "Capacity")),
        h(".fields",
          field("Queue", "queue", query, { placeholder: "All", offered: Object.fromEntries(queues) }),
          field("Account", "account", query, { placeholder: "All" }))),
      plotsCard(history, periodChoices(query, LONG_PERIODS), plots, footnote),
    ];
  },
};

function plots(values) {
  const resource = (title, kind) => {
    const [held, measured, all, available] = ["_alloc", "_measured", "", "_available"].map((suffix) => values[kind + suffix]);
    const unmeasured = held?.map((each, index) => (each == null ? null : each - (measured?.[index] ?? 0)));
    const matters = unmeasured?.some((each, index) => each > 0.05 * held[index]);
    const series = [area("Used", values[`${kind}_used`]), line("Allocated", held), line("In service", available)];
    return { title, format: amount, series: [...series, line("Not measured", matters ? unmeasured : null), limit("Capacity", all)] };
  };
  return [
    resource("CPUs", "cpus"),
    values.gpus_alloc?.some(Boolean) && resource("GPUs", "gpus"),
    { title: "Jobs", format: amount, series: [area("Running", values.jobs_running), line("Waiting", values.jobs_pending)] },
    { title: "CPUs waited for", format: amount, series: [area("Asked for by waiting jobs", values.cpus_pending)] },
    { title: "Waits", format: duration, series: [area("Mean", values.wait_mean_s), line("Longest", values.wait_max_s)] },
  ].filter(Boolean);
}
