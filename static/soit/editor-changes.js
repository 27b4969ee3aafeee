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

// The YAML view may have written `when` as text, or as null.
const whenOf = (edge) => String(edge.when ?? "").toLowerCase();

const edgesFrom = (graph, node) => (graph.edges ?? []).filter((edge) => edge.from === node.id);

// The edges that a run follows from this node when all goes well. A condition may have only `false` ones.
function mainEdges(graph, node) {
  const having = (...whens) => edgesFrom(graph, node).filter((edge) => whens.includes(whenOf(edge)));
  const usual = having("", "true");
  return usual.length || node.type !== "condition" ? usual : having("false");
}

// The edges that a new node of this type goes into, when it is added after a node.
function edgesToSplit(graph, after, type) {
  const main = mainEdges(graph, after);
  if (after.type !== "condition") return main;
  // A condition's unused branch is filled first, but a guard always goes in front of what is there.
  const whens = edgesFrom(graph, after).map(whenOf);
  const hasFreeBranch = !whens.includes("") && !(whens.includes("true") && whens.includes("false"));
  if (hasFreeBranch && !NODE_TYPES.get(type).branches) return [];
  const ifTrue = main.filter((edge) => whenOf(edge) === "true");
  return ifTrue.length ? ifTrue : main;
}

// Adds a node into the chosen edge, or after the chosen node and before whatever followed that.
export function addNode(graph, type, chosen) {
  const nodes = (graph.nodes ??= []);
  const after = nodes.includes(chosen) ? chosen : null;
  const split = after ? edgesToSplit(graph, after, type) : chosen ? [chosen] : [];
  let id = type;
  for (let count = 2; nodes.some((node) => node.id === id); count++) id = `${type}${count}`;
  const node = { id, type, ...(type === "foreach" && { nodes: [] }) };
  nodes.push(node);
  if (split.length) {
    const onward = [...new Set(split.map((edge) => edge.to))].map((to) => ({ from: id, to, when: type === "condition" ? true : undefined }));
    graph.edges = graph.edges.flatMap((edge) => (edge === split[0] ? [{ ...edge, to: id }, ...onward] : split.includes(edge) ? [] : [edge]));
  } else if (after) connect(graph, after, node);
  return node;
}

// The node that ends the graph, if there is just one.
export function lastNodeOf(graph) {
  const ends = (graph.nodes ?? []).filter((node) => !edgesFrom(graph, node).length);
  return ends.length === 1 ? ends[0] : null;
}

// Says why the node cannot be removed yet, or returns "". A node that nothing leads to would run at the start.
export function obstacleToRemoving(graph, node) {
  const main = mainEdges(graph, node);
  const isReached = (id) => graph.edges.some((edge) => edge.to === id && (edge.from !== node.id || main.includes(edge)));
  const stranded = edgesFrom(graph, node).find((edge) => !isReached(edge.to));
  if (!stranded) return "";
  return `Only the ${whenOf(stranded)} edge of ${node.id} leads to ${stranded.to}. First remove ${stranded.to}, or connect another node to it.`;
}

// Removes a node, and joins each edge that led to it to whatever followed it.
export function removeNode(graph, node) {
  const onward = mainEdges(graph, node);
  const across = (edge) => (edge.to === node.id ? onward.map(({ to }) => ({ ...edge, to })) : [edge]);
  const edges = (graph.edges ?? []).flatMap(across).filter((edge) => edge.from !== node.id && edge.to !== node.id);
  graph.edges = [...new Map(edges.map((edge) => [JSON.stringify([edge.from, edge.to, whenOf(edge)]), edge])).values()];
  graph.nodes = graph.nodes.filter((other) => other !== node);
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
