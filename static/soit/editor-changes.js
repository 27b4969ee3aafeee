// Changes to a graph: a workflow's definition, or a foreach node. Each is made in place.

export function whensFrom(node) {
  return ["condition", "approval"].includes(node?.type) ? [true, false, "error"] : ["error"];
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

// Edges follow the new id, and so do templates. Returns why it cannot be had, if so.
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
    const isBare = key === { condition: "when", foreach: "items" }[holder.type];
    if (typeof part === "string") holder[key] = isBare ? inExpression(part) : part.replace(/\{\{[^]*?(?:\}\}+|$)/g, inExpression);
    else if (part && typeof part === "object" && !JSON.isRawJSON?.(part)) {
      // A loop with a node of the same id means that one.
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
