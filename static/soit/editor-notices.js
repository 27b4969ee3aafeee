// Puts the server's problems, warnings and conflicts into words, on the editor's page.

import { isUnder } from "./editor-places.js";
import { element } from "./elements.js";

const part = (name) => document.querySelector(`#editor [data-${name}]`);

// Those at a place. What is wrong with a node inside a loop is that node's, and not the loop's.
const at = (found, place) => Object.entries(found).filter(([where]) => isUnder(where, place) && !/^\.(nodes|edges)\[/.test(where.slice(place.length)));

// Each problem is led by the part of its place that lies under `place`, such as an argument's name.
const wording = (found, place) =>
  found.map(([where, text]) => [where.slice(place.length).replace(/^\./, ""), text.replace(/^In the node \S+: /, "")].filter(Boolean).join(": ")).join(" ");

export const wordsAt = (found, place) => wording(at(found, place), place);

// Writes each problem under its field.
export function markFields(problems) {
  const fields = [...part("inspector").querySelectorAll("[data-place]")];
  for (const line of fields) line.textContent = wordsAt(problems, line.dataset.place);
  for (const line of part("inspector").querySelectorAll("[data-rest-of]")) {
    const rest = at(problems, line.dataset.restOf).filter(([where]) => !fields.some((one) => isUnder(where, one.dataset.place)));
    line.textContent = wording(rest, line.dataset.restOf);
  }
}

// Each problem has its `text`, and may have `where` it is and a function to `show` it.
export function list(problems, warnings) {
  const line = ({ where, text, show }) =>
    element("p", {}, where && element("code", {}, `${where} `), `${text} `, show && element("button", { type: "button", className: "link", onclick: show }, "Show it"));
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
