// Draws a graph on a canvas that zooms and pans: nodes as buttons, over the edges and the frames of loops.
//
// A graph has `nodes` and `edges`, each with a `key` that is unique in the whole drawing. A loop has a graph as `body`.

import { element, shape } from "./elements.js";
import { listen } from "./graph-gestures.js";
import { iconOf, kindOf, wordFor } from "./graph-kinds.js";
import { layOut, NODE } from "./graph-layout.js";
import { FOOT, MARGIN, viewOf } from "./graph-view.js";

const KEYS = "Graph. Arrow keys move, plus and minus zoom, and 0 fits it.";

function placed(drawn, box) {
  for (const [name, pixels] of Object.entries(box)) drawn.style[name] = `${pixels}px`;
  return drawn;
}

function drawEdge(edge, { path, label }, byId, [left, top]) {
  const word = wordFor(edge.when, byId.get(edge.from).type);
  const isNear = byId.get(edge.from).isChosen || byId.get(edge.to).isChosen;
  return shape(
    "g",
    { class: `edge ${edge.classes ?? ""} ${isNear ? "near" : ""}`, "data-edge": edge.key, transform: `translate(${left} ${top})` },
    shape("path", { d: path, class: "reach" }),
    shape("path", { d: path, "marker-end": "url(#arrow)" }),
    ...(word ? [shape("text", label, word)] : []),
  );
}

function drawNode(node, height) {
  const port = element("span", { className: "port", title: "Click to add the next node, or drag to another node to connect them" });
  return element(
    "button",
    { type: "button", className: `node ${node.classes ?? ""}`, title: node.about, "data-node": node.key, "data-kind": node.type, "aria-pressed": Boolean(node.isChosen) },
    iconOf(node.type),
    element("span", { className: "words" }, element("b", {}, kindOf(node.type).title), element("strong", {}, node.id), element("small", {}, node.about)),
    node.badge && element("span", { className: "badge" }, node.badge),
    node.isEditable && placed(port, { top: height - 10 }),
  );
}

function drawInto(layers, graph, layout, [left, top]) {
  top += layout.above;
  const byId = new Map(graph.nodes.map((node) => [node.id, node]));
  layout.routes.forEach((route, index) => layers.edges.push(drawEdge(graph.edges[index], route, byId, [left, top])));
  // In reading order, which is then the order of the Tab key.
  const inOrder = [...layout.boxes.entries()].sort(([, one], [, other]) => one.row - other.row || one.left - other.left);
  for (const [index, { width, height, ...box }] of inOrder) {
    const [node, x, y] = [graph.nodes[index], left + box.left, top + box.top];
    const head = { ...NODE, left: x + (width - NODE.width) / 2, top: y };
    layers.nodes.push(placed(drawNode(node, height), head));
    if (!box.body) continue;
    const frame = element("div", { className: "frame", "data-kind": node.type, "data-frame": node.key }, node.caption && element("small", {}, node.caption));
    layers.frames.push(placed(frame, { left: x, top: y + NODE.height / 2, width, height: height - NODE.height / 2 }));
    drawInto(layers, node.body, box.body, [x + box.bodyLeft, y + box.bodyTop]);
    if (node.body.nodes.length || !node.isEditable) continue;
    const adder = element("button", { type: "button", className: "adder", "data-inside": node.key }, "Add a node inside");
    layers.nodes.push(placed(adder, { left: head.left, top: y + box.bodyTop, width: NODE.width }));
  }
}

// Makes a canvas. `room` gives the size to arrange the graph for. `listen` describes the other options.
export function graphCanvas({ room, ...options }) {
  const sheet = element("div", { className: "sheet" });
  const note = element("p", { className: "note", hidden: true }, "This graph is too large to draw with its edges.");
  const canvas = element("div", { className: "canvas", tabIndex: 0, role: "group", ariaLabel: KEYS }, sheet, note);
  const view = viewOf(canvas, sheet);
  let [shown, layout] = [null, null];

  const layOutShown = () => {
    const { width, height } = room();
    return layOut(shown, { width: Math.max(200, width - 2 * MARGIN), height: Math.max(200, height - 2 * MARGIN - FOOT) });
  };
  const nodeWith = (key) => sheet.querySelector(`[data-node="${CSS.escape(key)}"]`);

  function draw(graph) {
    shown = graph;
    layout = layOutShown();
    const [layers, focused] = [{ frames: [], edges: [], nodes: [] }, sheet.contains(document.activeElement) && document.activeElement];
    drawInto(layers, graph, layout, [0, 0]);
    const size = { width: layout.width, height: layout.height };
    const arrow = shape(
      "marker",
      { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" },
      shape("path", { d: "M0,0 L8,4 L0,8 z" }),
    );
    placed(sheet, size).replaceChildren(...layers.frames, shape("svg", { ...size, "aria-hidden": true }, arrow, ...layers.edges), ...layers.nodes);
    canvas.style.setProperty("--graph-height", `${layout.height + 2 * MARGIN + FOOT}px`);
    note.hidden = !layout.isPlain;
    if (focused) (nodeWith(focused.dataset.node) ?? canvas).focus({ preventScroll: true });
    view.adjust();
  }

  listen(canvas, view, options);
  // In the next frame, since drawing may change the canvas's own height.
  const onResize = () => canvas.clientWidth && shown && (layOutShown() === layout ? view.adjust() : draw(shown));
  new ResizeObserver(() => requestAnimationFrame(onResize)).observe(canvas);
  return { canvas, view, draw, nodeWith };
}
