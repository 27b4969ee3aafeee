// What each kind of node is called and looks like. The server describes them (apps/workflows/editor_forms.py).

import { element } from "./elements.js";

const KINDS = new Map(Object.entries(JSON.parse(document.getElementById("node-kinds").textContent)));

export const kindOf = (type) => KINDS.get(type) ?? { title: type, icon: "question_mark", about: "An unknown kind of node", summaries: [] };

// Its colour and shape are in graph.css.
export const iconOf = (type) => element("span", { className: "kind", "data-kind": type, "data-icon": kindOf(type).icon, "aria-hidden": true });

// A field's value on one line, without a template's braces or a tool's prefix.
function brief(value) {
  if (typeof value === "string") return value.slice(0, 200).replace(/^tool:\w+:/, "").replace(/\{\{\s*|\s*\}\}/g, "");
  if (Array.isArray(value)) return `a list of ${value.length}`;
  return typeof value === "object" && !JSON.isRawJSON?.(value) ? Object.keys(value).join(", ") : JSON.stringify(value);
}

// One line on what this node does: its description, or else the first of its kind's summaries that it can fill in.
export function summaryOf(node) {
  if (node.description && typeof node.description === "string") return node.description;
  const { summaries, about } = kindOf(node.type);
  const isFilled = (summary) => [...summary.matchAll(/\{(\w+)\}/g)].every(([, name]) => brief(node[name] ?? ""));
  return summaries.find(isFilled)?.replace(/\{(\w+)\}/g, (_, name) => brief(node[name])) ?? about;
}

// When an edge from a node of this type is followed.
export function wordFor(when, type) {
  const word = String(when ?? "").toLowerCase();
  const [yes, no] = type === "approval" ? ["approved", "rejected"] : ["if true", "if false"];
  return new Map([["true", yes], ["false", no], ["error", "on error"]]).get(word) ?? word;
}
