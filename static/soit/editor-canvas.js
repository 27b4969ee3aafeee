// The editor's canvas: draws the definition, and turns taps and drags into the editor's actions.

import { wordsAt } from "./editor-notices.js";
import { atPlace, locate, pathOf } from "./editor-places.js";
import { element, shape } from "./elements.js";
import { summaryOf } from "./graph-kinds.js";
import { graphCanvas } from "./graph.js";

// `tested` is the last test's results, if the definition is still the one that was tested.
function asDrawn(graph, state, loops = [], prefix = "") {
  const { definition, problems, warnings, chosen, tested, isEditable } = state;
  const node = (item, index) => {
    const key = `${prefix}nodes[${index}]`;
    const [problem, warning, result] = [wordsAt(definition, problems, key), wordsAt(definition, warnings, key), tested?.nodes.get(pathOf(loops, item.id))];
    const [classes, badge] = problem ? ["invalid", "to fix"] : result ? [result.status || "idle", result.badge] : warning ? ["warned", "warning"] : [];
    const body = item.type === "foreach" && asDrawn(item, state, [...loops, item], `${key}.`);
    return { key, id: item.id, type: item.type, about: problem || warning || summaryOf(item), isChosen: item === chosen, classes, badge, caption: result?.caption, body, isEditable };
  };
  const edge = (item, index) => {
    const key = `${prefix}edges[${index}]`;
    const inTest = tested?.edges.get(`${pathOf(loops, item.from)} ${item.to} ${String(item.when ?? "").toLowerCase()}`);
    return { ...item, key, classes: item === chosen ? "chosen" : wordsAt(definition, problems, key) ? "invalid" : inTest };
  };
  return { nodes: (graph.nodes ?? []).map(node), edges: (graph.edges ?? []).map(edge) };
}

export function editorCanvas(board, editor) {
  const itemAt = (target) => {
    const { node, edge, frame } = target?.closest("[data-node], [data-edge], [data-frame]")?.dataset ?? {};
    return atPlace(editor.definition(), node ?? edge ?? frame)?.item ?? null;
  };
  const first = element("button", { type: "button", className: "adder" }, "Add the first node");
  const { canvas, view, draw, nodeWith } = graphCanvas({
    takesTheWheel: true,
    // The panel's width counts too, so that opening it never rearranges the graph.
    room: () => ({ width: board.clientWidth, height: canvas.clientHeight }),
    onTap(target, isByKeyboard) {
      if (target === first) editor.offerNodes(null);
      else if (target.dataset.inside) editor.offerNodes(atPlace(editor.definition(), target.dataset.inside).item, { isInside: true });
      else editor.choose(itemAt(target), { takesFocus: isByKeyboard });
    },
  });

  function dragEdge(start) {
    const [from, origin] = [itemAt(start.target), view.pointOf(start)];
    const line = shape("path", { class: "pulled" });
    const dragging = new AbortController();
    const move = (event) => canvas.querySelector("svg").appendChild(line).setAttribute("d", `M${origin} L${view.pointOf(event)}`);
    const end = (event) => {
      dragging.abort();
      line.remove();
      const to = event.type === "pointerup" && itemAt(document.elementFromPoint(event.clientX, event.clientY)?.closest("[data-node], [data-frame]"));
      if (to === from) editor.offerNodes(from);
      else if (to) editor.connect(from, to);
    };
    addEventListener("pointermove", move, { signal: dragging.signal });
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, end, { signal: dragging.signal });
  }

  canvas.addEventListener("pointerdown", (event) => event.target.matches(".port") && dragEdge(event));
  canvas.append(first);
  board.prepend(canvas);
  const drawnAs = (item) => nodeWith(locate(editor.definition(), item)?.place ?? "");
  return {
    itemAt,
    contains: (target) => canvas.contains(target),
    draw(state) {
      first.hidden = !state.isEditable || Boolean(editor.definition().nodes?.length);
      draw(asDrawn(state.definition, state));
    },
    reveal: (item) => drawnAs(item) && view.reveal(drawnAs(item)),
    focus: (item) => (drawnAs(item) ?? canvas).focus({ preventScroll: true }),
  };
}
