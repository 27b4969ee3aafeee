// The panel beside the canvas: the fields of the workflow, or of the chosen node or edge.

import { rename, connect, whensFrom } from "./editor-changes.js";
import { pick, retyped } from "./editor-fields.js";
import { COMMON_FIELDS, controlFor, expectedKeys, NODE_TYPES } from "./editor-forms.js";
import { button, element } from "./elements.js";

let count = 0;

// `place` is where the server reports this field's problems.
function field(label, control, place, help) {
  const isOne = control.matches("input, select, textarea");
  control.id = `control-${++count}`;
  const title = element(isOne ? "label" : "legend", { htmlFor: control.id }, label);
  const parts = control.type === "checkbox" ? [element("label", {}, control, ` ${label}`)] : [title, control];
  const problems = element("p", { className: "errorlist", "data-place": place });
  return element(isOne ? "div" : "fieldset", { className: "field" }, parts, problems, help && element("p", { className: "help" }, help));
}

export function fieldsOf(holder, fields, place, editor) {
  return fields.map((spec) => {
    const { name, label, help } = spec;
    // The choice of a tool or a workflow decides which rows its arguments have.
    const rows = fields.find((other) => other.keysFrom?.name === name);
    const assign = (value) => {
      const before = rows && expectedKeys(rows, holder, editor.choices);
      holder[name] = value;
      if (rows) holder[rows.name] = retyped(holder[rows.name], before, expectedKeys(rows, holder, editor.choices));
    };
    const set = (value) => editor.change(() => assign(value), { rebuilds: Boolean(rows), of: place + name });
    return field(label, controlFor(spec, holder, editor.choices)(holder[name], set), place + name, help);
  });
}

function edgeRow(graph, edge, editor) {
  const source = graph.nodes.find((node) => node.id === edge.from);
  const when = pick(whensFrom(source), "succeeded")(edge.when ?? undefined, (chosen) => editor.change(() => (edge.when = chosen)));
  const remove = button("Remove", () => editor.remove(edge));
  when.ariaLabel = `When to go to ${edge.to}`;
  remove.ariaLabel = `Remove the edge to ${edge.to}`;
  const target = element("button", { type: "button", className: "link", ariaLabel: `Choose the edge to ${edge.to}`, onclick: () => editor.choose(edge) }, `→ ${edge.to}`);
  return element("div", {}, element("span", {}, target), when, remove);
}

export function ofEdge(graph, edge, editor) {
  return [
    element("h2", {}, `Edge from ${edge.from}`),
    element("div", { className: "pairs-of" }, edgeRow(graph, edge, editor)),
    editor.choices && element("p", { className: "help" }, "A node that you add now goes into this edge."),
  ].filter(Boolean);
}

export function ofNode(graph, node, place, editor) {
  const refusal = element("p", { className: "errorlist" });
  const renamed = (event) => editor.change(() => (refusal.textContent = rename(graph, node, event.target.value.trim())));
  const id = field("Id", element("input", { type: "text", value: node.id, onchange: renamed }), `${place}.id`);
  id.append(refusal);
  const others = graph.nodes.filter((other) => other !== node);
  const join = (name) => editor.change(() => connect(graph, node, others.find((other) => other.id === name)), { rebuilds: true });
  const edges = (graph.edges ?? []).filter((edge) => edge.from === node.id).map((edge) => edgeRow(graph, edge, editor));
  const adder = Object.assign(pick(others.map((other) => other.id), "Connect to…")(undefined, join), { ariaLabel: "Connect to" });
  return [
    element("h2", {}, NODE_TYPES.get(node.type)?.title ?? node.type),
    element("p", { className: "errorlist", "data-rest-of": place }),
    node.type === "foreach" && element("p", {}, button("Open its nodes", () => editor.open(node), "always")),
    id,
    ...fieldsOf(node, NODE_TYPES.get(node.type)?.fields ?? COMMON_FIELDS, `${place}.`, editor),
    field("Then", element("div", { className: "pairs-of" }, edges, adder), `${place}.then`),
    button("Remove the node", () => editor.remove(node), "danger"),
  ].filter(Boolean);
}
