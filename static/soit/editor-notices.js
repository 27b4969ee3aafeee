// Puts the server's problems, warnings and conflicts into words, on the editor's page.

import { COMMON_FIELDS, NODE_TYPES, WORKFLOW_FIELDS } from "./editor-forms.js";
import { everything, isUnder } from "./editor-places.js";
import { element } from "./elements.js";

const part = (name) => document.querySelector(`#editor [data-${name}]`);

// Those at a place. What is wrong with a node inside a loop is that node's, and not the loop's.
const at = (found, place) => Object.entries(found).filter(([where]) => isUnder(where, place) && !/^\.(nodes|edges)\[/.test(where.slice(place.length)));

// The parts that the canvas and the Id box edit. A problem with one of the unlabelled ones speaks for itself.
const OTHER_FIELDS = [{ name: "id", label: "Id" }, ...["nodes", "edges", "from", "to", "when"].map((name) => ({ name, label: "" }))];

// The form's labels for a path such as approvers.count. What has no label, such as an argument, keeps its name.
function labelsFor(path, fields) {
  const field = fields.find(({ name }) => isUnder(path, name));
  return (field ? [field.label, ...labelsFor(path.slice(field.name.length).replace(/^\./, ""), field.fields ?? [])] : [path]).filter(Boolean);
}

// A problem's node or edge (`found`, if it has one), the labels that lead to its field, and its text.
export function explained(definition, [where, text]) {
  const found = [...everything(definition)].findLast(({ place }) => isUnder(where, place));
  const fields = !found ? WORKFLOW_FIELDS : found.isNode ? (NODE_TYPES.get(found.item.type)?.fields ?? COMMON_FIELDS) : [];
  const labels = labelsFor(found ? where.slice(found.place.length + 1) : where, [...fields, ...OTHER_FIELDS]);
  return { found, labels, text: text.replace(/^In the node \S+: /, "") };
}

// Under its own field, a problem does not repeat that field's label.
function wording(definition, problems, { isUnderField = false } = {}) {
  const worded = ({ labels, text }) => [labels.slice(isUnderField ? 1 : 0).join(" › "), text].filter(Boolean).join(": ");
  return problems.map((problem) => worded(explained(definition, problem))).join(" ");
}

export const wordsAt = (definition, problems, place) => wording(definition, at(problems, place));

// Writes each problem under its field.
export function markFields(definition, problems) {
  const fields = [...part("inspector").querySelectorAll("[data-place]")];
  for (const line of fields) line.textContent = wording(definition, at(problems, line.dataset.place), { isUnderField: true });
  for (const line of part("inspector").querySelectorAll("[data-rest-of]")) {
    const rest = at(problems, line.dataset.restOf).filter(([where]) => !fields.some((one) => isUnder(where, one.dataset.place)));
    line.textContent = wording(definition, rest);
  }
}

// Each problem has its `text`, and may have `where` it is and a function to `show` it.
export function list(problems, warnings) {
  const line = ({ where, text, show }) =>
    element("p", {}, where && element("b", {}, `${where}: `), `${text} `, show && element("button", { type: "button", className: "link", onclick: show }, "Show it"));
  part("problems").replaceChildren(...problems.map(line));
  part("problems").hidden = !problems.length;
  part("warnings").replaceChildren(...warnings.slice(0, 10).map((text) => element("p", {}, text)));
  part("warnings").hidden = !warnings.length;
}

// Shows what someone else has saved since the editor was opened.
export function showConflict({ lines, contested }) {
  const tags = { "+": "ins", "-": "del" };
  const diff = lines.map((line) => element(tags[line[0]] ?? "div", {}, line[0] === "@" ? "…" : `${line[0]} ${line.slice(1)}`));
  const advice = "The editor now has their changes as well as yours. Check it, and save again.";
  part("conflict").replaceChildren(
    element("h2", {}, "Not saved: someone has changed this workflow since you opened it"),
    element("div", { className: "diff", tabIndex: 0 }, diff),
    element("div", { className: "notice warning" }, [...contested, advice].map((text) => element("p", {}, text))),
  );
  part("conflict").hidden = false;
  part("conflict").focus();
}
