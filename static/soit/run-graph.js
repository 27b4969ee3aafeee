// Draws a run's graph. Its element is replaced on every event, so the canvas and the selection live outside it.

import { summaryOf } from "./graph-kinds.js";
import { graphCanvas } from "./graph.js";

const TALLEST = 560;

let board;
let graph;
let chosen = null;
let lastFocused = null;

const { canvas, draw, nodeWith, view } = graphCanvas({
  room: () => ({ width: board.clientWidth, height: TALLEST }),
  onTap(target, isByKeyboard) {
    const { node, frame } = target.closest("[data-node], [data-frame]")?.dataset ?? {};
    choose(node ?? frame ?? "");
    if (chosen && isByKeyboard) board.querySelector(".inspector").focus();
    else if (chosen) board.querySelector(".inspector").scrollIntoView({ block: "nearest" });
  },
});

const asDrawn = ({ nodes, edges }) => ({
  nodes: nodes.map((node) => ({ ...node, about: summaryOf(node), classes: node.status || "idle", isChosen: node.key === chosen, body: node.body && asDrawn(node.body) })),
  edges: edges.map((edge) => ({ ...edge, classes: edge.state })),
});

function choose(key) {
  const isNew = key !== chosen;
  chosen = key;
  for (const part of board.querySelectorAll("[data-about]")) part.hidden = part.dataset.about !== chosen;
  board.querySelector(".inspector").hidden = !chosen;
  draw(asDrawn(graph));
  if (chosen && isNew) view.reveal(nodeWith(chosen));
}

function close() {
  const key = chosen;
  choose("");
  nodeWith(key)?.focus({ preventScroll: true });
}

class RunGraph extends HTMLElement {
  connectedCallback() {
    [board, graph] = [this, JSON.parse(this.querySelector("[data-drawing] script").textContent)];
    this.querySelector("[data-canvas]").replaceWith(canvas);
    if (document.activeElement === document.body && canvas.contains(lastFocused)) lastFocused.focus({ preventScroll: true });
    choose(chosen ?? this.dataset.chosen);
    this.querySelector("[data-close]").onclick = close;
    this.onkeydown = (event) => event.key === "Escape" && close();
  }
}

for (const type of ["focusin", "pointerdown"]) addEventListener(type, (event) => (lastFocused = event.target));
customElements.define("run-graph", RunGraph);
