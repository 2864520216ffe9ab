// What surrounds every page: the navigation, and the notices that say how far to trust what is shown.

import { href } from "./address.js";
import { Refusal } from "./api.js";
import { h } from "./dom.js";
import { amount, clock, duration } from "./format.js";
import { otherTheme, switchTheme } from "./theme.js";

const SECTIONS = { "": "Overview", nodes: "Nodes", jobs: "Jobs", users: "Users", findings: "Findings" };
const PAST_SECTIONS = { reports: "Reports", capacity: "Capacity" };
const PARENTS = { runs: "jobs", moment: "", suspects: "nodes" };
const BEHIND_S = 30;

export function frame(shown, address, content) {
  const said = notices(shown);
  return [
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the content"),
    header(shown, address, said[0]?.status ?? (shown.cluster ? "Live" : "Connecting")),
    h(".notices", { role: "status" }, said.map(({ title, text }) => h("p.notice", h("strong", title), " ", text))),
    h("main", { tabindex: -1, class: (shown.lost || shown.isLate) && "frozen" }, content),
  ];
}

function header({ cluster }, address, status) {
  const open = Object.values(cluster?.findings ?? {}).reduce((sum, count) => sum + count, 0);
  const here = Object.hasOwn(PARENTS, address.section) ? PARENTS[address.section] : address.section;
  const led = cluster?.viewer_accounts?.join(", ");
  const tab = ([section, label]) =>
    h("a", { href: href(section), "aria-current": section === here ? "page" : null },
      label, section === "findings" && open > 0 && h("span.count", amount(open)));
  return h("header.top",
    h("a.brand", { href: href("") }, h("img", { src: "static/icon.svg", alt: "" }), "nodetide"),
    h("span.cluster", cluster?.cluster),
    h("nav", { "aria-label": "Sections" }, Object.entries({ ...SECTIONS, ...(cluster?.has_history && PAST_SECTIONS) }).map(tab)),
    cluster?.viewer && h("span.viewer", `Showing only ${cluster.viewer}'s jobs${led ? `, and those of ${led}` : ""}`),
    h("form.go", { onsubmit: goToJob },
      h("input", { name: "job", placeholder: "Go to job id", "aria-label": "Go to job id", autocomplete: "off" })),
    h("span.status", { class: status === "Live" && "live" }, status),
    h("button.theme", { onclick: switchTheme, title: `Use the ${otherTheme()} theme`, "aria-label": `Use the ${otherTheme()} theme` }),
  );
}

function goToJob(event) {
  event.preventDefault();
  const id = event.target.elements.job.value.trim();
  if (id) location.assign(href("jobs", id));
  event.target.reset();
}

function notices({ cluster, lost, updated, isLate }) {
  if (lost) {
    const cause = lost instanceof Refusal ? `The server refuses: ${lost.message}.` : "The server does not answer.";
    const age = updated ? ` What you see is from ${clock(updated, true)}.` : "";
    return [{ status: "Disconnected", title: "Disconnected.", text: `${cause}${age} Trying again.` }];
  }
  if (isLate) return [{ status: "Waiting", title: "Not live.", text: `What you see is from ${clock(updated, true)}. Waiting for the server.` }];
  return cluster ? [streamNotice(cluster), ...schedulerNotices(cluster.scheduler)].filter(Boolean) : [];
}

function streamNotice({ connected, ready, lag, capacity, unlisted, awaits_samples: awaitsSamples }) {
  const stale = (text) => ({ status: "Stale", title: "Stale.", text });
  if (!connected) return stale("The server cannot reach Kafka or its topics, so nothing new is arriving.");
  if (!ready) return { status: "Starting", title: "Starting.", text: "The server is still reading, so totals may be low." };
  if (lag > BEHIND_S) return stale(`The server is ${duration(lag)} behind the stream.`);
  if (awaitsSamples && capacity.nodes_up < capacity.nodes) {
    return { status: "Starting", title: "Starting.", text: "Samples have only just begun to come, so some nodes have not had their turn." };
  }
  if (capacity.nodes && !capacity.nodes_up) {
    return stale(`${unlisted ? "None of the scheduler's nodes" : "No node"} is reporting, so use is unknown. On a node, “nodetide doctor” says why.`);
  }
  return null;
}

function schedulerNotices(scheduler) {
  if (!scheduler) return [];
  const stale = (text) => ({ status: "Stale", title: "Stale scheduler data.", text });
  if (!scheduler.up) return [stale(`The last poll of ${scheduler.name} was ${duration(scheduler.age)} ago.`)];
  return ["nodes", "jobs"]
    .filter((source) => scheduler.sources?.[source]?.error)
    .map((source) => stale(`The ${source} of ${scheduler.name} cannot be read: ${scheduler.sources[source].error}`));
}
