// Lays a graph out and draws it: nodes as buttons, edges as curves beneath them.

import dagre from "../vendor/dagre/dagre.esm.js";
import { element, shape } from "./elements.js";

const WIDTH = 176;
const HEIGHT = 54;
const MARGIN = 20;
// Laying out a larger graph would freeze the page for seconds, so its nodes are drawn in rows, without edges.
const MOST_NODES = 300;
const MOST_EDGES = 600;

let last = {};

function layOut(nodes, edges) {
  const ids = nodes.map((node) => node.id);
  const links = edges.map((edge) => [ids.indexOf(edge.from), ids.indexOf(edge.to), wordFor(edge)]);
  const key = JSON.stringify([ids.length, links]);
  if (last.key === key) return last;
  if (nodes.length > MOST_NODES || edges.length > MOST_EDGES) return inRows(nodes.length);
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ nodesep: 28, ranksep: 44, marginx: MARGIN, marginy: MARGIN });
  ids.forEach((_, index) => graph.setNode(`n${index}`, { width: WIDTH, height: HEIGHT }));
  const labels = links.map(([from, to, word], index) => {
    const label = word ? { width: 40, height: 14, labelpos: "c" } : {};
    if (from >= 0 && to >= 0) graph.setEdge(`n${from}`, `n${to}`, label, `e${index}`);
    return label;
  });
  if (nodes.length) dagre.layout(graph);
  const { width = 0, height = 0 } = graph.graph();
  return (last = { key, width, height, labels, centres: ids.map((_, index) => graph.node(`n${index}`)) });
}

function inRows(count) {
  const [across, down] = [WIDTH + 12, HEIGHT + 12];
  const centres = Array.from({ length: count }, (_, index) => ({
    x: MARGIN + WIDTH / 2 + (index % 3) * across,
    y: MARGIN + HEIGHT / 2 + Math.floor(index / 3) * down,
  }));
  return { centres, labels: [], width: 3 * across + MARGIN, height: Math.ceil(count / 3) * down + MARGIN, isPlain: true };
}

const wordFor = (edge) => String(edge.when ?? "");

function curveThrough(points) {
  const [first, ...rest] = points;
  const turns = rest.slice(0, -1).map((point, index) => {
    const next = rest[index + 1];
    const end = index === rest.length - 2 ? next : { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 };
    return `Q${point.x},${point.y} ${end.x},${end.y}`;
  });
  return `M${first.x},${first.y} ${turns.join(" ")}`;
}

function drawEdge(edge, index, label) {
  const d = curveThrough(label.points);
  const word = wordFor(edge);
  return shape(
    "g",
    { class: `edge ${edge.classes ?? ""}`, "data-edge": index },
    shape("path", { d, class: "reach" }),
    shape("path", { d, "marker-end": "url(#arrow)" }),
    ...(word ? [shape("text", { x: label.x, y: label.y }, word)] : []),
  );
}

function drawNode(node, index, centre) {
  const properties = { type: "button", className: `node ${node.classes ?? ""}`, "data-node": index, title: node.title ?? "" };
  const drawn = element(
    "button",
    { ...properties, "aria-pressed": Boolean(node.isChosen) },
    element("span", {}, element("strong", {}, node.id), node.badge && element("span", { className: `badge ${node.tone}` }, node.badge)),
    element("small", {}, node.about || node.type),
    node.hasPort && element("span", { className: "port", title: "Drag to another node to connect them" }),
  );
  const place = { left: centre.x - WIDTH / 2, top: centre.y - HEIGHT / 2, width: WIDTH, height: HEIGHT };
  for (const [name, pixels] of Object.entries(place)) drawn.style[name] = `${pixels}px`;
  return drawn;
}

export function draw(canvas, nodes, edges) {
  const { width, height, centres, labels, isPlain } = layOut(nodes, edges);
  const arrow = shape(
    "marker",
    { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" },
    shape("path", { d: "M0,0 L8,4 L0,8 z" }),
  );
  const curves = edges.flatMap((edge, index) => (labels[index]?.points ? [drawEdge(edge, index, labels[index])] : []));
  const sheet = element(
    "div",
    { className: "sheet" },
    shape("svg", { width, height, "aria-hidden": true }, arrow, ...curves),
    nodes.map((node, index) => drawNode(node, index, centres[index])),
  );
  Object.assign(sheet.style, { width: `${width}px`, height: `${height}px` });
  const note = isPlain ? [element("p", { className: "subtle padded" }, "This graph is too large to draw with its edges.")] : [];
  canvas.replaceChildren(...note, sheet);
}
