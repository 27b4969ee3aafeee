// Finds the nodes and edges of a definition, inside loops too.

// Yields each node and edge as `item`, with:
// - `graph`: the definition or the loop that holds it, and `loops`: the loops around it, outermost first;
// - `place`: where the server reports its problems, such as nodes[2].edges[0].
export function* everything(graph, loops = [], prefix = "") {
  for (const [index, item] of (graph.nodes ?? []).entries()) {
    const place = `${prefix}nodes[${index}]`;
    yield { item, graph, loops, place, isNode: true };
    if (item.type === "foreach") yield* everything(item, [...loops, item], `${place}.`);
  }
  for (const [index, item] of (graph.edges ?? []).entries()) yield { item, graph, loops, place: `${prefix}edges[${index}]` };
}

export const locate = (definition, item) => [...everything(definition)].find((found) => found.item === item);

export const atPlace = (definition, place) => [...everything(definition)].find((found) => found.place === place);

// How a run's graph names a node: by its id, after those of its loops.
export const pathOf = (loops, id) => [...loops.map((loop) => loop.id), id].join("/");

export const isUnder = (where, place) => where === place || where.startsWith(`${place}.`) || where.startsWith(`${place}[`);
