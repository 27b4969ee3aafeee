// Sorts one graph's nodes into rows, and places them across each row. dagre does the work.

import dagre from "../vendor/dagre/dagre.esm.js";

// The row of each node, if no row may have more than `across`. Null if none would, or if there is a cycle.
function narrowRows(count, links, across) {
  const [rows, filled] = [Array(count).fill(0), []];
  const waiting = rows.map((_, node) => links.filter(([, to]) => to === node).length);
  const ready = [...rows.keys()].filter((node) => !waiting[node]);
  let hasMoved = false;
  for (const node of ready) {
    for (; filled[rows[node]] >= across; rows[node]++) hasMoved = true;
    filled[rows[node]] = (filled[rows[node]] ?? 0) + 1;
    for (const [, to] of links.filter(([from]) => from === node)) {
      rows[to] = Math.max(rows[to], rows[node] + 1);
      if (!--waiting[to]) ready.push(to);
    }
  }
  return hasMoved && ready.length === count ? rows : null;
}

// Closes the gaps in each row, and centres it. dagre keeps edges straight, which would undo the narrowing.
// Each entry is a node or a passing edge, with the width that it needs.
function pack(entries) {
  for (const row of Map.groupBy(entries, ([stop]) => stop.row).values()) {
    let left = -row.reduce((sum, [, width]) => sum + width, 0) / 2;
    for (const [stop, width] of row.sort(([one], [other]) => one.x - other.x)) {
      stop.x = left + width / 2;
      left += width;
    }
  }
}

// `links` has a pair of node indexes for each edge. Returns each node's row and centre, and for each edge
// where it passes each row on its way.
export function rank(widths, links, across) {
  const isReal = ([from, to]) => from >= 0 && to >= 0 && from !== to;
  const narrowed = narrowRows(widths.length, links.filter(isReal), across);
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ nodesep: 20, edgesep: 8 });
  // dagre puts a node's first branch on the right. So it is given the nodes in reverse, and its result is mirrored.
  for (const node of [...widths.keys()].reverse()) graph.setNode(`n${node}`, { width: widths[node], height: 2 });
  const routes = links.map(([from, to], index) => {
    const route = { minlen: narrowed ? narrowed[to] - narrowed[from] : 1 };
    if (isReal([from, to])) graph.setEdge(`n${from}`, `n${to}`, route, `e${index}`);
    return route;
  });
  // dagre takes no row for a node, so an unseen edge from above holds each first node in its own.
  narrowed?.forEach((row, node) => {
    if (links.some(([from, to]) => to === node && isReal([from, to]))) return;
    graph.setNode("top", { width: 0, height: 2 });
    graph.setEdge("top", `n${node}`, { minlen: row + 1 });
  });
  if (widths.length) dagre.layout(graph);
  const centres = widths.map((_, node) => graph.node(`n${node}`));
  const levels = [...new Set(centres.map(({ y }) => y))].sort((one, other) => one - other);
  const inRow = ({ x, y }) => ({ x: -x, row: levels.indexOf(y) });
  const nodes = centres.map(inRow);
  const passes = routes.map(({ points }) => points?.slice(1, -1).map(inRow).filter(({ row }) => row >= 0) ?? []);
  if (narrowed) pack([...nodes.map((stop, node) => [stop, widths[node] + 20]), ...passes.flat().map((stop) => [stop, 6])]);
  return { nodes, passes };
}

// For a graph that is too large for dagre: its nodes in their order, in rows of about equal length.
export function rankInOrder(widths) {
  const [across, step] = [Math.ceil(Math.sqrt(widths.length) / 1.5), 20];
  let right = 0;
  const nodes = widths.map((width, node) => {
    right = (node % across ? right + step : 0) + width;
    return { x: right - width / 2, row: Math.floor(node / across) };
  });
  return { nodes, passes: [] };
}
