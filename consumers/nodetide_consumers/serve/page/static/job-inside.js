// A job's diagnosis, steps, programs, and nodes against time.

import { metered, number } from "./columns.js";
import { h } from "./dom.js";
import { evidenceFacts } from "./evidence.js";
import { amount, clock, counted, duration, moment, percent, size, UNKNOWN } from "./format.js";
import { table } from "./table.js";
import { card, jobState, link, note } from "./widgets.js";

const MOST_CELLS_IN_A_ROW = 120;

/** The server puts backticks around names and options. */
const withCode = (text) => text.split(/`([^`]*)`/).map((piece, index) => (index % 2 ? h("code", piece) : piece));

export function diagnosisCard({ diagnosis = [], diagnosis_note: untold }) {
  const item = ({ summary, evidence }) =>
    h("li", h("p", withCode(summary)), h("details", h("summary", "Evidence"), evidenceFacts(evidence)));
  return (diagnosis.length > 0 || untold) && card("Diagnosis", null, h("ul.diagnosis", diagnosis.map(item)), untold && note(untold));
}

export function stepsCard({ steps = [] }, omitted, now) {
  if (steps.length < 2) return null;
  const first = Math.min(...steps.map((step) => step.start ?? now));
  const length = Math.max(1, ...steps.map((step) => (step.end ?? now) - first));
  const seconds = (step) => (step.start == null ? null : Math.max(0, (step.end ?? now) - step.start) / 1000);
  const span = (step) => step.start != null && h("span.span", { role: "img", "aria-label": `From ${moment(step.start)}` },
    h("span", { style: `left: min(${((step.start - first) / length) * 100}%, 100% - 2px); width: ${(seconds(step) * 1e5) / length}%` }));
  const ending = ({ state, signal, exit_code: code }) =>
    state ? [jobState(state), signal ? `, signal ${signal}` : code > 0 && `, exit ${code}`] : UNKNOWN;
  const columns = [
    { title: "Step", cell: (step) => [step.name, " ", step.title && h("span.muted.clipped", step.title)] },
    { title: `${clock(first)} to ${clock(first + length)}`, cell: span, class: "time-line" },
    { title: "Time", number: true, cell: (step) => duration(seconds(step)) },
    { title: "Mean CPUs", number: true, cell: (step) => amount(step.cpu_s != null && seconds(step) ? step.cpu_s / seconds(step) : null) },
    number("Peak memory", "mem_peak", size),
    { title: "State", cell: ending },
  ];
  return card("Steps", null, table("Steps", columns, steps, now), omitted > 0 && note(`And ${counted(omitted, "shorter step")}.`));
}

export function programsCard({ programs = [] }) {
  const all = programs.reduce((sum, program) => sum + (program.cpu_s ?? 0), 0);
  const rows = programs.map((program) => ({ cpu_s: 0, ...program, share: all ? (program.cpu_s ?? 0) / all : null }));
  const columns = [
    { title: "Program", cell: (program) => h("code", program.name) },
    number("Processes", "procs_peak"),
    number("CPU time", "cpu_s", duration),
    metered("Share", "share"),
    number("Peak resident", "mem_peak", size),
  ];
  return programs.length > 0 && card("Programs", null, table("Programs", columns, rows));
}

/** Shade each node's CPU or GPU use over time, so that a node or a moment that differs stands out. */
export function nodesOverTimeCard(history, nodes) {
  const measured = Object.entries(history?.by_node ?? {});
  const [column, held, noun] = measured.some(([, values]) => values.gpus_used) ? ["gpus_used", "gpus_alloc", "GPUs"] : ["cpus_used", "cpus_alloc", "CPUs"];
  const rows = measured.filter(([, values]) => values[column]).map(([name, values]) => [name, coarser(values[column])]);
  if (rows.length < 2 || history.times.length < 2) return null;
  const most = Math.max(...nodes.map((node) => node[held] ?? 0)) || Math.max(1, ...rows.flatMap(([, values]) => values));
  const row = ([name, values]) => {
    const top = nodes.find((node) => node.node === name)?.[held] || most;
    const cell = (value) => h("i", value == null ? {} : { title: percent(value / top), style: `background: var(--heat${Math.min(9, Math.floor((value / top) * 10))})` });
    return h("li", link("nodes", name), h("span", { role: "img", "aria-label": `${name}: ${amount(mean(values))} ${noun} on average` }, values.map(cell)));
  };
  return card("Nodes over time", null, h("ul.strips", rows.map(row)),
    note(`The share of each node's ${noun} in use, from ${moment(history.times[0])} to ${moment(history.times.at(-1))}. A gap is a time without samples.`));
}

function mean(values) {
  const known = values.filter((value) => value != null);
  return known.length ? known.reduce((sum, value) => sum + value, 0) / known.length : null;
}

function coarser(values) {
  const step = Math.ceil(values.length / MOST_CELLS_IN_A_ROW);
  return Array.from({ length: Math.ceil(values.length / step) }, (_, index) => mean(values.slice(index * step, (index + 1) * step)));
}
