// One finding.

import { get } from "./api.js";
import { h } from "./dom.js";
import { amount, asTitle, duration, moment, percent, rate, since, size, watts } from "./format.js";
import { card, commas, facts, heading, link, severity, silenceNote } from "./widgets.js";

// Evidence is named as the messages' fields are, so a name tells its unit. The first match wins.
const UNITS = [
  [/share|efficiency|util|pressure|busy|iowait|cpu_system/, percent],
  [/_s$|seconds/, (seconds) => (seconds < 0 ? "-" : "") + duration(Math.abs(seconds))],
  [/_rate$/, rate],
  [/_w$/, watts],
  [/_c$/, (degrees) => `${amount(degrees)} °C`],
  [/^(gpu_)?mem|^swap|bytes/, size],
  [/./, amount],
];

export const finding = {
  title: ({ name }) => asTitle(name.split(":")[0]),
  load: ({ name }) => get(["findings", name]),

  view(finding, _, { now }) {
    const { nodes = [], jobs = [], evidence = {} } = finding;
    const unlisted = (finding.node_count ?? 0) - nodes.length;
    const figure = ([name, value]) => [asTitle(name.replace(/_[swc]$/, "")), UNITS.find(([pattern]) => pattern.test(name))[1](value)];
    const links = (section, names) => commas(names.map((name) => link(section, name)));
    return [
      heading("Finding", asTitle(finding.rule), severity(finding)),
      facts([
        ["Job", link("jobs", finding.job)],
        ["User", link("users", finding.user)],
        ["Opened", moment(finding.opened)],
        ["Lapsed", moment(finding.lapsed)],
        ["Resolved", moment(finding.resolved)],
        [finding.resolved ? "Lasted" : "Open for", since(finding.opened, finding.resolved ?? now)],
        ["Severity", finding.silenced && asTitle(finding.severity)],
        ["Silence", finding.silenced && h("code", finding.silenced.id)],
        ["Rule", h("code", finding.rule)],
      ]),
      h("p.outcome", finding.summary),
      silenceNote(finding),
      h(".pair",
        card("What to do", null, h("p.text", finding.advice)),
        Object.keys(evidence).length > 0 && card("Evidence", null, facts(Object.entries(evidence).map(figure)))),
      h(".pair",
        nodes.length > 0 && card("Nodes", null, h("p.text", links("nodes", nodes), unlisted > 0 && ` and ${amount(unlisted)} more`)),
        jobs.length > 0 && card(evidence.tasks ? "Tasks" : "Jobs affected", null, h("p.text", links("jobs", jobs)))),
    ];
  },
};
