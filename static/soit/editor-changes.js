// In-place edits to a graph, which is a workflow's definition or a foreach node.

import { NODE_TYPES } from "./editor-forms.js";

// The values of `when` that an edge from this node may have.
export function whensFrom(node) {
  return NODE_TYPES.get(node?.type)?.branches ? [true, false, "error"] : ["error"];
}

export function connect(graph, from, to) {
  const edges = (graph.edges ??= []);
  const outgoing = edges.filter((edge) => edge.from === from.id);
  const taken = outgoing.filter((edge) => edge.to === to.id).map((edge) => edge.when ?? undefined);
  const usual = from.type === "condition" ? !outgoing.some((edge) => edge.when === true) : undefined;
  const free = [usual, ...whensFrom(from)].filter((when) => !taken.includes(when));
  if (from !== to && free.length) edges.push({ from: from.id, to: to.id, when: free[0] });
}

export function addNode(graph, type, after) {
  const nodes = (graph.nodes ??= []);
  let id = type;
  for (let count = 2; nodes.some((node) => node.id === id); count++) id = `${type}${count}`;
  const node = { id, type, ...(type === "foreach" && { nodes: [] }) };
  nodes.push(node);
  if (after) connect(graph, after, node);
  return node;
}

export function removeNode(graph, node) {
  graph.nodes = graph.nodes.filter((other) => other !== node);
  graph.edges = (graph.edges ?? []).filter((edge) => edge.from !== node.id && edge.to !== node.id);
}

// Renames a node, and updates the edges and templates that refer to it. Returns an error message, or "".
export function rename(graph, node, id) {
  if (!/^[A-Za-z_][\w-]{0,47}$/.test(id)) return "Use up to 48 letters, digits, underscores and dashes, starting with a letter.";
  const has = (other) => (other !== node && other.id === id) || (other !== node && other.nodes?.some(has));
  if (graph.nodes.some(has)) return "Another node has this id.";
  const old = node.id.replace(/[^\w-]/g, "\\$&");
  const reference = new RegExp(`(?<![\\w.?])nodes(?:\\.(\\??)${old}\\b|\\[(\\??)(['"])${old}\\3\\])`, "g");
  const renamed = (_, dotted, indexed) => (id.includes("-") ? `nodes[${dotted ?? indexed}'${id}']` : `nodes.${dotted ?? indexed}${id}`);
  const inExpression = (text) => text.replace(reference, renamed);
  const follow = (holder, key) => {
    const part = holder[key];
    const isBare = NODE_TYPES.get(holder.type)?.fields.some((field) => field.name === key && field.isBare);
    if (typeof part === "string") holder[key] = isBare ? inExpression(part) : part.replace(/\{\{[^]*?(?:\}\}+|$)/g, inExpression);
    else if (part && typeof part === "object" && !JSON.isRawJSON?.(part)) {
      // Inside a loop that has its own node with this id, the id refers to that node, so leave it.
      const isShadowed = part.type === "foreach" && part.nodes?.some((inner) => inner.id === node.id);
      for (const name of isShadowed ? ["items"] : Object.keys(part)) follow(part, name);
    }
  };
  for (const key of ["nodes", "output"]) follow(graph, key);
  for (const edge of graph.edges ?? []) {
    for (const end of ["from", "to"]) if (edge[end] === node.id) edge[end] = id;
  }
  node.id = id;
  return "";
}
