// Turns the server's description of each field (apps/workflows/editor_forms.py) into a control.

import { element } from "./elements.js";
import { code, isObject, line, loose, number, pick, prose, schema, several, text, tick, value } from "./editor-fields.js";

const forms = JSON.parse(document.getElementById("editor-forms").textContent);

export const WORKFLOW_FIELDS = forms.workflow;
export const NODE_TYPES = new Map(Object.entries(forms.nodes));
// The fields of a node whose type the server does not know.
export const COMMON_FIELDS = forms.common;

// `choices` holds the workspace's names. It is null for a viewer, who is shown only what is already chosen.
const optionsOf = (field, choices) => (choices && (field.choices ?? choices[field.source])) ?? [];

// The input keys of the tool or workflow that `holder` names, each with its type. The YAML may give a tool's plain name.
export function expectedKeys({ keysFrom }, holder, choices) {
  if (!keysFrom || !choices) return new Map();
  const name = `${keysFrom.prefix}${holder[keysFrom.name]}`;
  const ref = choices.tool.find((tool) => tool.replace(/^tool:\w+:/, "") === name) ?? name;
  return new Map(Object.hasOwn(choices.fields, ref) ? choices.fields[ref] : []);
}

// The fields of a nested serializer, one below the other.
const group = (field, choices) => (given, set) => {
  const parts = isObject(given) ? { ...given } : {};
  const row = (part) => {
    const setPart = (chosen) => set({ ...Object.assign(parts, { [part.name]: chosen }) });
    const control = controlFor(part, parts, choices)(parts[part.name], setPart);
    return part.control === "several" ? control : element("label", { className: "inline" }, part.label, control);
  };
  return element("div", { className: "stacked" }, field.fields.map(row));
};

// `holder` is the object that has the field: a node, or the workflow's definition. `wrap` is for `value`.
export function controlFor(field, holder, choices, wrap) {
  const controls = {
    code: () => code,
    group: () => group(field, choices),
    line: () => line,
    loose: () => loose,
    number: () => number(field.bounds),
    pick: () => pick(optionsOf(field, choices), field.blank),
    prose: () => prose,
    schema: () => schema,
    several: () => several(optionsOf(field, choices)),
    text: () => text,
    tick: () => tick,
    value: () => value(expectedKeys(field, holder, choices), wrap),
  };
  return controls[field.control]();
}
