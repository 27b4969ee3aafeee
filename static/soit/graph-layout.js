// Lays out a graph with each loop's body inside its loop, in the arrangement that fills the room best.

import { arrange } from "./graph-columns.js";
import { rank, rankInOrder } from "./graph-ranks.js";

export const NODE = { width: 204, height: 60 };
// Around a loop's body. The loop's own node sits at the top of its frame.
const PADDING = 16;
const HEAD = NODE.height + 20;
const TAIL = 26;
const EMPTY_BODY = 32;
// Laying out a larger graph would freeze the page for seconds, so its nodes are drawn in rows, without edges.
const MOST_NODES = 300;
const MOST_EDGES = 600;
// With more nodes than this, only the arrangements that need no further run of dagre are tried.
const MANY_NODES = 60;
// The simplest arrangement wins if it can be shown at this scale.
const LEGIBLE = 0.85;

let last = {};

// Only what the layout depends on.
function outline({ nodes, edges }) {
  const indexes = new Map(nodes.map((node, index) => [node.id, index]));
  const links = edges.map((edge) => [indexes.get(edge.from) ?? -1, indexes.get(edge.to) ?? -1, edge.when != null]);
  return { bodies: nodes.map((node) => (node.body ? outline(node.body) : null)), links };
}

const count = (graph, part) => graph.bodies.reduce((sum, body) => sum + (body ? count(body, part) : 0), graph[part].length);

function attempt(graph, tallest, options) {
  const sizes = graph.bodies.map((inner) => {
    if (!inner) return NODE;
    const body = attempt(inner, options.isLarge ? Infinity : tallest - HEAD - 4 * PADDING, options);
    const width = Math.max(body.width, NODE.width) + 2 * PADDING;
    return { body, width, height: HEAD + (body.height || EMPTY_BODY) + TAIL, bodyLeft: (width - body.width) / 2, bodyTop: HEAD };
  });
  const widths = sizes.map((size) => size.width);
  if (options.isPlain) return arrange(rankInOrder(widths), sizes, [], Infinity);
  const key = JSON.stringify([widths, graph.links, options.across]);
  if (!options.ranked.has(key)) options.ranked.set(key, rank(widths, graph.links, options.across));
  return arrange(options.ranked.get(key), sizes, graph.links, tallest);
}

export function layOut(graph, room) {
  const shape = outline(graph);
  const key = JSON.stringify([shape, room]);
  if (last.key === key) return last.layout;
  const isPlain = count(shape, "bodies") > MOST_NODES || count(shape, "links") > MOST_EDGES;
  const [isLarge, ranked] = [count(shape, "bodies") > MANY_NODES, new Map()];
  let best = { scale: 0 };
  for (const across of isLarge ? [Infinity] : [Infinity, 4, 3, 2]) {
    for (const heights of [Infinity, 4, 3, 2.4, 2, 1.7, 1.45, 1.25, 1.1, 0.95, 0.8]) {
      if (best.scale >= LEGIBLE) break;
      const layout = attempt(shape, heights * room.height, { across, isLarge, isPlain, ranked });
      const scale = Math.min(room.width / layout.width, room.height / layout.height);
      // Staggered rows are harder to follow than columns, so they must gain more.
      if (!best.layout || scale > best.scale * (across === best.across ? 1.03 : 1.2)) best = { layout, scale, across };
    }
  }
  last = { key, layout: { ...best.layout, isPlain } };
  return last.layout;
}
