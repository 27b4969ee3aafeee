// The panel that offers each kind of node.

import { NODE_TYPES } from "./editor-forms.js";
import { searchable } from "./editor-options.js";
import { element } from "./elements.js";
import { iconOf, kindOf } from "./graph-kinds.js";

// `where` says where the node will go, and `add` is called with its type.
export function palette(where, add) {
  const option = (type) => {
    const { title, about } = kindOf(type);
    return element("button", { type: "button", value: type, onclick: () => add(type) }, iconOf(type), element("span", {}, element("b", {}, title), element("small", {}, about)));
  };
  return [element("h2", {}, "Add a node"), element("p", { className: "subtle verbatim" }, where), searchable("Search the kinds of node", [...NODE_TYPES.keys()].map(option))];
}
