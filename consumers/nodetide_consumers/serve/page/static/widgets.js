// The small parts that pages share.

import { href, setQuery } from "./address.js";
import { h } from "./dom.js";
import { amount, capital, moment, percent, asTitle, since, UNKNOWN, words } from "./format.js";

const BAD_STATES = new Set(["failed", "timeout", "out_of_memory", "node_fail", "boot_fail", "deadline"]);

export const link = (section, name, text = name) => (name == null ? UNKNOWN : h("a", { href: href(section, name) }, text));
export const queueLink = (name) => h("a", { href: href("jobs", "", { queues: name }) }, name);
export const commas = (items) => items.map((item, index) => [index > 0 && ", ", item]);
export const note = (...text) => h("p.note", text);
export const empty = (title, ...lines) => h(".empty", h("h1", title), lines.map((line) => h("p", line)));
export const share = (part, whole) => (part != null && whole ? part / whole : null);

/** One task may have its array's own id, so a task is linked by its display id. A folded range leads to its array. */
export function jobLink(job) {
  const shown = job.display_id ?? job.id;
  return link("jobs", job.count > 1 || /_\[/.test(shown) ? (job.array_id ?? job.id) : shown, shown);
}

export function card(title, tools, ...content) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), tools), content);
}

export function heading(kind, name, ...beside) {
  return h(".heading", h("h1", h("span.kind", kind), " ", name), beside);
}

/** List [name, value] pairs, without those whose value is unknown. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== false && value !== UNKNOWN && value.length !== 0);
  return h("dl.facts", known.map(([name, value]) => h("", h("dt", name), h("dd", value))));
}

/** Offer choices that set one of the URL's options. The first is the default. */
export function choices(label, option, labels, query, alsoSet = {}) {
  const values = Object.keys(labels);
  const chosen = query[option] ?? values[0];
  const button = (value) =>
    h("button", {
      "aria-pressed": value === chosen,
      onclick: () => setQuery({ ...alsoSet, [option]: value === values[0] ? null : value }),
    }, labels[value]);
  return h(".choices", { role: "group", "aria-label": label }, values.map(button));
}

let typing = null;

/** A box that sets one of the URL's options when it is left, or on Enter. With `offered` it is a menu. */
export function field(label, option, query, { placeholder = null, offered = null } = {}) {
  const onchange = ({ target }) => setQuery({ [option]: target.value.trim(), offset: null, from: null, to: null });
  const value = String(query[option] ?? "");
  const rendered = (box) => {
    if (document.activeElement !== box) box.value = value;
  };
  const items = offered && Object.entries({ "": placeholder, ...(value && { [value]: value }), ...offered });
  return h("label.field", h("span", label), items
    ? h("select", { "aria-label": label, onchange, rendered }, items.map(([value, text]) => h("option", { value }, text)))
    : h("input", { placeholder, onchange, rendered, autocomplete: "off" }));
}

export function searchBox(label, query) {
  const oninput = ({ target }) => {
    const place = location.hash.split("?")[0];
    clearTimeout(typing);
    typing = setTimeout(() => {
      if (location.hash.split("?")[0] === place) setQuery({ search: target.value, offset: null });
    }, 200);
  };
  // While the user types, the box is ahead of the URL.
  const rendered = (box) => {
    if (document.activeElement !== box) box.value = query.search ?? "";
  };
  return h("input", { type: "search", placeholder: label, "aria-label": label, oninput, rendered });
}

const width = (part) => `width: ${Math.min(100, (part ?? 0) * 100)}%`;

export function bar(used, allocated = null) {
  return h("span.bar", h("span.allocated", { style: width(allocated) }), h("span.used", { style: width(used) }));
}

export const meter = (part) => (part == null ? UNKNOWN : h("span.meter", bar(part), h("span", percent(part))));

export function tile(label, figure, unit, graphic, ...lines) {
  return h("section.card.tile", { "aria-label": label },
    h("h2", label), h("p.figure", figure, " ", h("small", unit)), graphic, h("p.detail", lines));
}

/** Show what is used against what is allocated, out of a `total` or else with the API's `efficiency`. */
export function resourceTile(label, format, { used, allocated, total, efficiency }) {
  const whole = total ?? allocated;
  if (whole == null) return used != null && tile(label, format(used), "used", null);
  let figure = efficiency == null ? [format(whole), "allocated"] : [percent(efficiency), "efficiency"];
  if (total != null) figure = used == null ? [format(total), "in all"] : [percent(share(used, total)), `used, of ${format(total)}`];
  return tile(label, ...figure, bar(share(used, whole), share(allocated, whole)),
    h("span.key.used", used == null ? "use not measured" : `${format(used)} used`),
    allocated != null && h("span.key.allocated", `${format(allocated)} allocated`));
}

export function jobState(state) {
  return h("span.state", { class: BAD_STATES.has(state) ? "bad" : { running: "good", pending: "waiting" }[state] }, words(state));
}

/** Say in a word or two whether a node reports, and whether the scheduler will use it. */
export function nodeCondition(node) {
  if (node.isAwaited) return { text: "awaited", tone: "awaited" };
  if (node.unlisted) return { text: node.up ? "unlisted" : "unlisted, not reporting", tone: "off" };
  const scheduled = [node.state, ...(node.flags ?? [])].filter(Boolean).map(words).join(", ");
  if (node.up) return { text: scheduled || "up", tone: node.available === false ? "waiting" : "good" };
  const isOff = node.available === false || node.flags?.includes("powered_down");
  return isOff ? { text: scheduled || "unavailable", tone: "off" } : { text: "not reporting", tone: "bad" };
}

/** Just after a start, a node that has sent nothing is not yet at fault. */
export function markAwaited(nodes, { awaits_samples: awaitsSamples }) {
  for (const node of awaitsSamples ? nodes : []) node.isAwaited = nodeCondition(node).tone === "bad";
}

export function nodeState(node) {
  const { text, tone } = nodeCondition(node);
  return h("span.state", { class: tone }, text);
}

export function severity(finding) {
  if (finding.resolved) return h("span.severity.resolved", "Resolved");
  if (finding.silenced) return h("span.severity.silenced", { title: capital(finding.severity) }, "Silenced");
  return h("span.severity", { class: finding.severity }, capital(finding.severity));
}

/** The server leaves out who and why where the viewer may not read them. */
export function silenceNote({ silenced, resolved }) {
  if (!silenced || resolved) return null;
  const why = silenced.reason ? ` by ${silenced.by ?? "an administrator"}: ${silenced.reason}` : ".";
  return h("p.muted.silence", `Silenced until ${moment(silenced.end)}${why}`);
}

export function findingList(findings, now, { withAdvice = false } = {}) {
  const item = (finding) =>
    h("li",
      h(".line", link("findings", finding.id, asTitle(finding.rule)), severity(finding), h("time", `${since(finding.resolved ?? finding.opened, now)} ago`)),
      h("p", finding.summary, " ", finding.alike > 0 && h("a.muted", { href: href("findings", "", { rule: finding.rule }) }, `${amount(finding.alike)}\u00a0more`)),
      silenceNote(finding),
      withAdvice && h("p.muted", finding.advice));
  return h("ul.findings", findings.map(item));
}

export function findingsCard(title, findings, now) {
  const openFirst = findings?.toSorted((a, b) => Boolean(a.resolved) - Boolean(b.resolved) || (b.resolved ?? b.opened) - (a.resolved ?? a.opened));
  return findings?.length > 0 && card(title, null, findingList(openFirst.slice(0, 20), now, { withAdvice: true }),
    findings.length > 20 && note(`And ${amount(findings.length - 20)} more.`));
}
