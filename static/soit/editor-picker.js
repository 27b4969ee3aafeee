// The button in a field that offers the values in scope, and writes the chosen one as that field needs it.

import { TYPES } from "./editor-fields.js";
import { searchable } from "./editor-options.js";
import { element } from "./elements.js";

function isJsonStructure(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

// What to insert between `before` and `after`. A bare field holds one expression, and needs no braces.
function written({ expression, lenient = expression }, before, after, { isBare, takesJson }) {
  if (before.lastIndexOf("{{") > before.lastIndexOf("}}")) return expression;
  const template = `{{ ${lenient} }}`;
  if (takesJson && isJsonStructure(`${before}""${after}`)) return JSON.stringify(template);
  if (takesJson && isJsonStructure(`${before}x${after}`)) return JSON.stringify(template).slice(1, -1);
  return isBare ? expression : template;
}

function insert(control, value, syntax) {
  control.focus();
  const text = written(value, control.value.slice(0, control.selectionStart), control.value.slice(control.selectionEnd), syntax);
  // Unlike setting the value, this is a step that the field's own undo can take back.
  document.execCommand("insertText", false, text);
}

function hintFor({ declared, seen, expression, lenient = expression }) {
  const type = TYPES.get(declared?.type ?? seen?.type);
  return [seen?.example ?? type, lenient !== expression && "optional"].filter(Boolean).join(", ");
}

function open(control, groups, syntax) {
  const option = (value) => {
    const onclick = () => {
      dialog.close();
      insert(control, value, syntax);
    };
    const label = element("b", {}, value.label);
    return element("button", { type: "button", value: value.expression, title: value.expression, onclick }, label, element("small", {}, hintFor(value)));
  };
  const sections = groups.map(({ title, values }) => element("section", {}, element("h3", {}, title), values.map(option)));
  const help = element("p", { className: "help" }, "Only nodes that come before this one are listed. A test run adds the fields that they gave.");
  const dialog = element(
    "dialog",
    { className: "picker", ariaLabel: "Values to insert", onclose: () => dialog.remove(), onclick: (event) => event.target === dialog && dialog.close() },
    element("div", {}, searchable("Search the values", sections), help),
  );
  control.closest("#editor").appendChild(dialog).showModal();
  const [field, { offsetWidth, offsetHeight }] = [control.getBoundingClientRect(), dialog];
  const top = field.bottom + offsetHeight + 12 > innerHeight ? field.top - offsetHeight - 4 : field.bottom + 4;
  Object.assign(dialog.style, { left: `${Math.max(8, field.right - offsetWidth)}px`, top: `${Math.max(8, top)}px` });
}

// `groups` returns the values in scope when it is called.
export function withPicker(control, groups, syntax) {
  const label = "Insert a value";
  const onclick = () => open(control, groups(), syntax);
  control.setSelectionRange(control.value.length, control.value.length);
  const opener = element("button", { type: "button", className: "plain", ariaLabel: label, title: label, ariaHasPopup: "dialog", "data-icon": "data_object", onclick });
  return element("div", { className: "templated" }, control, opener);
}
