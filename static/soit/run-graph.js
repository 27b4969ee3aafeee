// Draws a run's graph. The element is replaced on every event, so the selection and scroll position live outside it.

import { draw } from "./graph.js";

let chosen = "";
let scrolled = { left: 0, top: 0 };

class RunGraph extends HTMLElement {
  connectedCallback() {
    const { nodes, edges } = JSON.parse(this.querySelector("script").textContent);
    const canvas = this.querySelector("[data-canvas]");
    const show = () => {
      for (const drawn of canvas.querySelectorAll("[data-node]")) {
        drawn.setAttribute("aria-pressed", nodes[drawn.dataset.node].id === chosen);
      }
      for (const part of this.querySelectorAll("[data-about]")) part.hidden = part.dataset.about !== chosen;
    };
    draw(
      canvas,
      nodes.map((node) => ({ ...node, classes: node.status || "idle", tone: node.status, badge: node.status.split("_")[0] })),
      edges.map((edge) => ({ ...edge, classes: edge.state })),
    );
    show();
    canvas.scrollTo(scrolled);
    canvas.onscroll = () => (scrolled = { left: canvas.scrollLeft, top: canvas.scrollTop });
    canvas.onclick = (event) => {
      chosen = nodes[event.target.closest("[data-node]")?.dataset.node]?.id ?? "";
      show();
    };
  }
}

customElements.define("run-graph", RunGraph);
