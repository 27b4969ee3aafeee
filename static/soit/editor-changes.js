// Changes to a graph: a workflow's definition, or a foreach node. Each is made in place.

export function whensFrom(node) {
  return ["condition", "approval"].includes(node?.type) ? [true, false, "error"] : ["error"];
}

export function connect(graph, from, to) {
  const edges = (graph.edges ??= []);
  if (from === to || edges.some((edge) => edge.from === from.id && edge.to === to.id)) return;
  const used = edges.filter((edge) => edge.from === from.id).map((edge) => edge.when);
  const when = from.type === "condition" ? !used.includes(true) : undefined;
  edges.push({ from: from.id, to: to.id, when });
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
  if (graph.nodes.some((other) => other !== node && other.id === id)) return "Another node has this id.";
  const old = node.id.replace(/[^\w-]/g, "\\$&");
  const reference = new RegExp(`\\bnodes(?:\\.${old}\\b|\\[(['"])${old}\\1\\])`, "g");
  const follow = (holder, key) => {
    const part = holder[key];
    if (typeof part === "string") holder[key] = part.replace(reference, id.includes("-") ? `nodes['${id}']` : `nodes.${id}`);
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
