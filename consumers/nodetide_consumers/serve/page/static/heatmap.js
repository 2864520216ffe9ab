// The heat map of nodes: named tiles for a few, and a canvas for more.

import { href } from "./address.js";
import { h, printable, redraw } from "./dom.js";
import { counted, percent } from "./format.js";
import { layOut, paint, shadeOf, SHADES } from "./heatmap-paint.js";
import { sorted } from "./table.js";
import { theme } from "./theme.js";
import { card, choices, nodeCondition, note, searchBox, share } from "./widgets.js";

export const NODE_FIELDS = "name host up unlisted available state flags queues cpus cpus_alloc cpu_busy mem_share gpus gpu_busy".split(" ");

// A metric with `has` is offered where the cluster has that total, and shows only the nodes that have it.
const METRICS = {
  cpu: { label: "CPU", meaning: "CPU busy", of: (node) => node.cpu_busy },
  memory: { label: "Memory", meaning: "Memory used", of: (node) => node.mem_share },
  gpu: { label: "GPU", meaning: "GPU busy", of: (node) => node.gpu_busy, has: (totals) => totals.gpus > 0 },
  allocated: {
    label: "Allocated",
    meaning: "CPUs allocated",
    of: (node) => share(node.cpus_alloc, node.cpus),
    has: (totals) => totals.cpus_alloc != null,
  },
};
export const MOST_TILES = 32;
const MOST_GROUPS = 12;
const TIP_ROOM = 80;

let painted = null; // what is on the canvas: {canvas, nodes, key, layout}
let chosenName = null;

/** A job's finding names the job's nodes too, but it is not their fault. */
export const flaggedNodes = (findings) => new Set(findings.filter(({ rule, job }) => !job || rule.startsWith("node_")).flatMap(({ nodes }) => nodes ?? []));

const searchable = (node) => [node.name, node.host, nodeCondition(node).text, node.state, node.flags, node.queues].flat().join(" ").toLowerCase();

/** `flagged` holds the names of the nodes that have an open finding. */
export function heatMap(nodes, flagged, query, capacity) {
  const offered = Object.keys(METRICS).filter((name) => METRICS[name].has?.(capacity) ?? true);
  const metric = METRICS[offered.includes(query.metric) ? query.metric : "cpu"];
  const tools = h(".tools",
    nodes.length > MOST_TILES && searchBox("Find nodes", query),
    nodes.length > 1 && choices("Order", "order", { name: "By name", value: "By value" }, query),
    choices("Metric", "metric", Object.fromEntries(offered.map((name) => [name, METRICS[name].label])), query));
  const search = (query.search ?? "").trim().toLowerCase();
  const matching = nodes.filter((node) => search.split(/\s+/).every((word) => !word || searchable(node).includes(word)) && (metric.has?.(node) ?? true));
  const cell = (node) => ({
    node,
    value: metric.of(node),
    silence: node.up ? null : nodeCondition(node).tone,
    flagged: flagged.has(node.name) || flagged.has(node.host),
  });
  const cells = () => (query.order === "value" ? sorted(matching.map(cell), "-value") : matching.map(cell));
  const key = [metric.label, query.order, search, theme(), devicePixelRatio].join();
  const map = matching.length > MOST_TILES ? grid(nodes, key, cells, metric) : h(".node-tiles", cells().map(nodeTile));
  return card("Nodes", tools, h(".heatmap", matching.length ? map : note("No node matches."), legend(metric, matching.length > MOST_TILES)));
}

function nodeTile({ node, value, silence, flagged }) {
  const shade = value == null ? null : shadeOf(value);
  return h("a.node-tile", {
    href: href("nodes", node.name),
    class: [value == null && silence, flagged && "flagged", shade >= SHADES / 2 && "high"].filter(Boolean).join(" "),
    style: shade == null ? null : `background: var(--heat${shade})`,
    title: printable(describe(node, flagged).join(" · ")),
  }, h("span", node.name), value == null && silence ? h("small", nodeCondition(node).text) : h("b", percent(value)));
}

function describe(node, flagged) {
  const use = node.up ? [`CPU ${percent(node.cpu_busy)}`, `memory ${percent(node.mem_share)}`, node.gpus && `GPU ${percent(node.gpu_busy)}`] : [];
  return [node.name, nodeCondition(node).text, ...use, flagged && "has a finding"].filter(Boolean);
}

function grouped(cells) {
  const byQueue = new Map();
  for (const cell of cells) {
    const queues = cell.node.queues.join(", ");
    if (!byQueue.has(queues)) byQueue.set(queues, []);
    byQueue.get(queues).push(cell);
  }
  const groups = byQueue.size > MOST_GROUPS ? [["", cells]] : [...byQueue].sort(([a], [b]) => a.localeCompare(b));
  return groups.map(([name, cells]) => ({
    label: printable([name, counted(cells.length, "node")].filter(Boolean).join(" · ")),
    cells,
  }));
}

function grid(nodes, key, cells, metric) {
  const rendered = (canvas) => {
    const isCurrent = painted?.canvas === canvas && painted.nodes === nodes && painted.key === key;
    if (isCurrent && painted.layout.width === canvas.clientWidth) return;
    painted = { canvas, nodes, key, layout: layOut(grouped(cells()), canvas.clientWidth) };
    paint(canvas, painted.layout);
    if (chosenName) queueMicrotask(redraw); // the chosen cell may have moved
  };
  const label = `Heat map of nodes: ${metric.meaning}. The arrow keys choose a node, and Enter opens it.`;
  return h(".grid",
    h("canvas", { tabindex: 0, role: "application", "aria-label": label, rendered, ...GRID_EVENTS }),
    h("", { "aria-live": "polite" }, marker()));
}

const chosenCell = () => chosenName && painted?.layout.cells.find((cell) => cell.node.name === chosenName);

function marker() {
  const cell = chosenCell();
  if (!cell) return null;
  const { side, width, height } = painted.layout;
  const [name, ...rest] = describe(cell.node, cell.flagged);
  const beside = cell.x < width / 2 ? `left: ${cell.x}px` : `right: ${width - cell.x - side}px`;
  const room = Math.max(width - cell.x, cell.x + side);
  const fitsBelow = painted.canvas.getBoundingClientRect().top + cell.y + side + TIP_ROOM < innerHeight;
  const level = fitsBelow ? `top: ${cell.y + side + 8}px` : `bottom: ${height - cell.y + 8}px`;
  return [
    h(".marker", { style: `left: ${cell.x}px; top: ${cell.y}px; width: ${side}px; height: ${side}px` }),
    h(".tip", { style: `${beside}; ${level}; max-width: ${room}px` }, h("b", name), " ", rest.join(" · ")),
  ];
}

function choose(cell) {
  const name = cell?.node.name ?? null;
  if (name === chosenName) return;
  chosenName = name;
  queueMicrotask(redraw); // not at once: a render that removes the canvas blurs it
}

function cellUnder({ offsetX, offsetY }) {
  const { cells, pitch } = painted.layout;
  return cells.find(({ x, y }) => offsetX >= x && offsetX < x + pitch && offsetY >= y && offsetY < y + pitch);
}

function neighbour(cell, key) {
  const { cells } = painted.layout;
  const index = cells.indexOf(cell);
  const inRow = (y) => cells.findLast((other) => other.y === y && other.x <= cell.x) ?? cell;
  const moves = {
    ArrowLeft: () => cells[index - 1] ?? cell,
    ArrowRight: () => cells[index + 1] ?? cell,
    ArrowUp: () => inRow(cells.findLast((other) => other.y < cell.y)?.y),
    ArrowDown: () => inRow(cells.find((other) => other.y > cell.y)?.y),
    Home: () => cells[0],
    End: () => cells.at(-1),
  };
  return moves[key]?.();
}

const open = (cell) => cell && location.assign(href("nodes", cell.node.name));

const GRID_EVENTS = {
  onpointermove: (event) => choose(cellUnder(event)),
  onpointerleave: () => choose(null),
  onclick: (event) => open(cellUnder(event)),
  onfocus: ({ target }) => target.matches(":focus-visible") && choose(chosenCell() || painted.layout.cells[0]),
  onblur: () => choose(null),
  onkeydown(event) {
    const cell = chosenCell() || painted.layout.cells[0];
    if (event.key === "Enter") open(cell);
    const next = neighbour(cell, event.key);
    if (!next) return;
    event.preventDefault();
    choose(next);
  },
};

function legend(metric, hasStrikes) {
  const shades = Array.from({ length: SHADES }, (_, shade) => h("i", { style: `background: var(--heat${shade})` }));
  return h("ul.legend",
    h("li", `${metric.meaning}: 0`, h("span.ramp", shades), "100%"),
    h("li", h("i.mark.flagged"), "has a finding"),
    hasStrikes && [h("li", h("i.mark.bad"), "not reporting"), h("li", h("i.mark.off"), "off or drained")]);
}
