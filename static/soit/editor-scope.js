// The values that a template may read at one place of a workflow. apps/workflows/validation.py enforces the same scope.

import { isObject } from "./editor-fields.js";
import { NODE_TYPES } from "./editor-forms.js";
import { pathOf } from "./editor-places.js";
import { kindOf } from "./graph-kinds.js";

const DEEPEST = 4;
const TEXT = { type: "string" };
const RUN = {
  "run.id": "The run's id",
  "run.started_at": "When it started",
  "run.scheduled_for": "When it was scheduled for",
  "run.end_user": "The end user that its caller named",
  "principal.email": "The email of whoever started it",
};
const RESERVED = /^(true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return|var|void|while)$/;

function selecting(name, isOptional = false) {
  const mark = isOptional ? "?" : "";
  return /^[A-Za-z_]\w*$/.test(name) && !RESERVED.test(name) ? `.${mark}${name}` : `[${mark}'${name.replace(/[\\']/g, "\\$&")}']`;
}

const propertiesOf = (schema) => new Map(isObject(schema?.properties) ? Object.entries(schema.properties) : []);
const requiredOf = (schema) => (Array.isArray(schema?.required) ? schema.required.map(String) : []);

// A value, and then the fields inside it. `declared` is its schema, and `seen` the schema of what the last test had.
// `lenient` is its expression with a mark on each field that may be missing.
function* withFields(value, depth = 0) {
  yield value;
  const [declared, seen, required] = [propertiesOf(value.declared), propertiesOf(value.seen), requiredOf(value.declared)];
  for (const name of depth < DEEPEST ? new Set([...declared.keys(), ...required, ...seen.keys()]) : []) {
    const isFilledIn = value.expression === "input" && declared.get(name)?.default !== undefined;
    const isOptional = declared.has(name) && !required.includes(name) && !isFilledIn;
    const field = {
      label: depth ? `${value.label} › ${name}` : name,
      expression: value.expression + selecting(name),
      lenient: (value.lenient ?? value.expression) + selecting(name, isOptional),
    };
    yield* withFields({ ...field, declared: declared.get(name), seen: seen.get(name) }, depth + 1);
  }
}

// What is known of a template's result before it runs: the keys that it spells out.
const spelledOut = (template) =>
  isObject(template)
    ? { type: "object", required: Object.keys(template), properties: Object.fromEntries(Object.entries(template).map(([name, part]) => [name, spelledOut(part)])) }
    : {};

function outputOf(node, choices) {
  const { output } = NODE_TYPES.get(node.type) ?? {};
  if (node.type === "transform") return spelledOut(node.value);
  if (node.type === "foreach") return { ...output, items: spelledOut(node.output) };
  if (node.type === "agent" && Object.hasOwn(choices?.outputs ?? {}, node.agent)) return choices.outputs[node.agent];
  return node.output_schema ?? node.schema ?? output;
}

// The nodes that lead to this one, nearest first.
function upstreamOf(graph, node) {
  const ids = new Set([node.id]);
  for (const id of ids) for (const edge of graph.edges ?? []) if (edge.to === id) ids.add(edge.from);
  return [...ids].slice(1).flatMap((id) => graph.nodes.find((other) => other.id === id) ?? []);
}

function groupOf(node, graph, result, choices) {
  const root = `nodes${selecting(node.id)}`;
  const seen = result?.type === node.type ? result.output : undefined;
  const values = [...withFields({ label: "Its output", expression: `${root}.output`, declared: outputOf(node, choices), seen })];
  values.push({ label: "Its status", expression: `${root}.status`, declared: TEXT });
  if ((graph.edges ?? []).some((edge) => edge.from === node.id && edge.when === "error")) {
    values.push({ label: "Its error", expression: `${root}.error.message`, declared: TEXT });
  }
  return { title: `${node.id}: ${kindOf(node.type).title}`, values };
}

// Returns groups of values for a field of `node`, which is inside `loops`. With no node, they are for the output of
// the innermost loop, or else of the workflow. `test` has the last test's results.
export function valuesInScope(definition, loops, node, test, choices) {
  const [graphs, groups, hidden] = [[definition, ...loops], [], new Set()];
  if (loops.length) {
    const [loop, around] = [loops.at(-1), loops.slice(0, -1)];
    const source = String(loop.items).replace(/^\{\{|\}\}$|\?/g, "").trim();
    const list = valuesInScope(definition, around, loop, test, choices).flatMap((group) => group.values).find((value) => value.expression === source);
    const declared = Array.isArray(loop.items) ? spelledOut(loop.items[0]) : list?.declared?.items;
    const item = { label: "The item", expression: "item", declared, seen: list?.seen?.items ?? test?.nodes.get(pathOf(around, loop.id))?.item };
    groups.push({ title: `The current item of the loop ${loop.id}`, values: [...withFields(item), { label: "Its position, from 0", expression: "index", declared: { type: "integer" } }] });
  }
  groups.push({ title: "The workflow's input", values: [...withFields({ label: "The whole input", expression: "input", declared: definition.input_schema, seen: test?.input })] });
  for (let depth = loops.length; depth >= 0; depth--) {
    const [graph, reader] = [graphs[depth], loops[depth] ?? node];
    for (const earlier of reader ? upstreamOf(graph, reader) : graph.nodes ?? []) {
      if (!hidden.has(earlier.id)) groups.push(groupOf(earlier, graph, test?.nodes.get(pathOf(loops.slice(0, depth), earlier.id)), choices));
    }
    // Inside a loop, an id names the loop's own node, even one that comes later.
    for (const { id } of graph.nodes ?? []) hidden.add(id);
  }
  return [...groups, { title: "The run", values: Object.entries(RUN).map(([expression, label]) => ({ label, expression, declared: TEXT })) }];
}
