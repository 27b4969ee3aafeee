// The fields of the workflow, of a node and of an edge.

import { rename, whensFrom } from "./editor-changes.js";
import { pick, retyped } from "./editor-fields.js";
import { COMMON_FIELDS, controlFor, expectedKeys, NODE_TYPES, WORKFLOW_FIELDS } from "./editor-forms.js";
import { withPicker } from "./editor-picker.js";
import { valuesInScope } from "./editor-scope.js";
import { button, element } from "./elements.js";
import { wordFor } from "./graph-kinds.js";

let count = 0;

// `place` is where the server reports this field's problems. `wrap` may add to a control that is one box.
function field(label, control, place, help, wrap = (one) => one) {
  const isOne = control.matches("input, select, textarea");
  control.id = `control-${++count}`;
  const title = element(isOne ? "label" : "legend", { htmlFor: control.id }, label);
  const parts = control.type === "checkbox" ? [element("label", {}, control, ` ${label}`)] : [title, isOne ? wrap(control) : control];
  const problems = element("p", { className: "errorlist", "data-place": place });
  return element(isOne ? "div" : "fieldset", { className: "field" }, parts, problems, help && element("p", { className: "help" }, help));
}

// `scopeOf` returns the values that the field with a name may read.
function fieldsOf(holder, fields, place, editor, scopeOf) {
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
    const wrap = (control, takesJson = spec.control === "loose") =>
      spec.isTemplate && editor.choices ? withPicker(control, () => scopeOf(name), { isBare: spec.isBare, takesJson }) : control;
    return field(label, controlFor(spec, holder, editor.choices, wrap)(holder[name], set), place + name, help, wrap);
  });
}

function edgeRow(graph, edge, editor) {
  const source = graph.nodes.find((node) => node.id === edge.from);
  const when = pick(whensFrom(source), "on success", (one) => wordFor(one, source?.type))(edge.when ?? undefined, (chosen) => editor.change(() => (edge.when = chosen)));
  const remove = button("Remove", () => editor.remove(edge));
  when.ariaLabel = `When to go to ${edge.to}`;
  remove.ariaLabel = `Remove the edge to ${edge.to}`;
  const target = element("button", { type: "button", className: "link", ariaLabel: `Choose the edge to ${edge.to}`, onclick: () => editor.choose(edge) }, `→ ${edge.to}`);
  return element("div", {}, element("span", {}, target), when, remove);
}

export function ofEdge(graph, edge, editor) {
  return [
    element("h2", {}, `Edge from ${edge.from}`),
    element("div", { className: "pairs-of field" }, edgeRow(graph, edge, editor)),
    editor.choices && element("div", { className: "actions" }, button("Add a node on this edge", () => editor.offerNodes(edge))),
  ].filter(Boolean);
}

export const ofWorkflow = (definition, editor) => [
  element("h2", {}, "Workflow"),
  ...fieldsOf(definition, WORKFLOW_FIELDS, "", editor, () => valuesInScope(definition, [], null, editor.test?.results, editor.choices)),
];

// Its first argument is from editor-places.js.
export function ofNode({ item: node, graph, loops, place }, editor) {
  const refusal = element("p", { className: "errorlist" });
  const renamed = (event) => editor.change(() => (refusal.textContent = rename(graph, node, event.target.value.trim())));
  const id = field("Id", element("input", { type: "text", value: node.id, onchange: renamed }), `${place}.id`);
  id.append(refusal);
  const others = graph.nodes.filter((other) => other !== node);
  const join = (name) => editor.connect(node, others.find((other) => other.id === name));
  const edges = (graph.edges ?? []).filter((edge) => edge.from === node.id).map((edge) => edgeRow(graph, edge, editor));
  const adder = Object.assign(pick(others.map((other) => other.id), "Connect to…")(undefined, join), { ariaLabel: "Connect to" });
  // A loop's output is worked out inside the loop, after its nodes.
  const scopeOf = (name) => valuesInScope(editor.definition(), ...(name === "output" ? [[...loops, node], null] : [loops, node]), editor.test?.results, editor.choices);
  return [
    element("p", { className: "errorlist", "data-rest-of": place }),
    node.type === "foreach" && element("p", {}, button("Add a node to the loop", () => editor.offerNodes(node, { isInside: true }))),
    id,
    ...fieldsOf(node, NODE_TYPES.get(node.type)?.fields ?? COMMON_FIELDS, `${place}.`, editor, scopeOf),
    field("Then", element("div", { className: "pairs-of" }, edges, adder), `${place}.then`),
    element("div", { className: "actions" }, button("Add the next node", () => editor.offerNodes(node)), button("Remove the node", () => editor.remove(node), "danger")),
  ].filter(Boolean);
}
