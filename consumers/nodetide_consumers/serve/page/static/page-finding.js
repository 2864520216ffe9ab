// One finding.

import { get } from "./api.js";
import { h } from "./dom.js";
import { evidenceFacts } from "./evidence.js";
import { amount, asTitle, moment, since } from "./format.js";
import { card, commas, facts, heading, link, severity, silenceNote } from "./widgets.js";

export const finding = {
  title: ({ name }) => asTitle(name.split(":")[0]),
  load: ({ name }) => get(["findings", name]),

  view(finding, _, { now }) {
    const { nodes = [], jobs = [], evidence = {} } = finding;
    const unlisted = (finding.node_count ?? 0) - nodes.length;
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
        Object.keys(evidence).length > 0 && card("Evidence", null, evidenceFacts(evidence))),
      h(".pair",
        nodes.length > 0 && card("Nodes", null, h("p.text", links("nodes", nodes), unlisted > 0 && ` and ${amount(unlisted)} more`)),
        jobs.length > 0 && card(evidence.tasks ? "Tasks" : "Jobs affected", null, h("p.text", links("jobs", jobs)))),
    ];
  },
};
