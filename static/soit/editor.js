// The workflow editor. It holds one definition. The server validates it, and converts it to and from YAML.

import { addNode, connect, obstacleToRemoving, removeNode } from "./editor-changes.js";
import { parse } from "./editor-fields.js";
import { NODE_TYPES, WORKFLOW_FIELDS } from "./editor-forms.js";
import { fieldsOf, ofEdge, ofNode } from "./editor-inspector.js";
import { button, element, shape } from "./elements.js";
import { draw } from "./graph.js";

const form = document.getElementById("editor");
const part = (name) => form.querySelector(`[data-${name}]`);
const [canvas, inspector, yaml] = ["canvas", "inspector", "yaml"].map(part);
const state = parse(document.getElementById("editor-state").textContent);
const isLocked = !state.choices;
const history = [];

let { definition, warnings } = state;
const saved = JSON.stringify(definition);
// The index of each foreach node that has been opened, outermost first.
let path = [];
let chosen = null;
let problems = {};
// Why the last attempt to remove a node was refused.
let obstacle = "";
let lastChanged = null;
let isYamlAhead = false;
let hasTriedToSave = false;
let asked = 0;
let timer;

const loopsOnPath = () => path.reduce((loops, index) => [...loops, (loops.at(-1) ?? definition).nodes[index]], []);
const graph = () => loopsOnPath().at(-1) ?? definition;
const placeOf = (list, index) => `${path.map((outer) => `nodes[${outer}].`).join("")}${list}[${index}]`;
const isUnder = (where, place) => where === place || where.startsWith(`${place}.`) || where.startsWith(`${place}[`);
const problemsAt = (place, found = problems) => Object.entries(found).filter(([where]) => isUnder(where, place));
// Each problem is led by the part of its place that lies under `place`, such as an argument's name.
const wording = (found, place) =>
  found.map(([where, text]) => [where.slice(place.length).replace(/^\./, ""), text.replace(/^In the node \S+: /, "")].filter(Boolean).join(": ")).join(" ");

const editor = {
  choices: state.choices,
  // Applies an edit. Consecutive edits with the same `of`, such as keystrokes in one field, are one undo step.
  change(make, { rebuilds = false, of = null } = {}) {
    if (of === null || of !== lastChanged) history.push(JSON.stringify(definition));
    [lastChanged, obstacle] = [of, ""];
    make();
    if (rebuilds) inspect();
    redraw();
    checkSoon();
  },
  remove(item) {
    const isNode = graph().nodes.includes(item);
    obstacle = isNode ? obstacleToRemoving(graph(), item) : "";
    if (obstacle) {
      showProblems();
      return part("problems").scrollIntoView({ block: "nearest" });
    }
    const drop = () => (graph().edges = graph().edges.filter((edge) => edge !== item));
    if (item === chosen) chosen = null;
    editor.change(isNode ? () => removeNode(graph(), item) : drop, { rebuilds: true });
  },
  choose,
  open: (node) => goTo([...path, graph().nodes.indexOf(node)]),
};

function goTo(newPath) {
  path = newPath;
  choose(null);
}

function choose(item) {
  // Blur the focused field first, so that its change event fires before the inspector is replaced.
  document.activeElement?.closest("[data-inspector]") && document.activeElement.blur();
  chosen = item;
  inspect();
  redraw();
}

function inspect() {
  const index = graph().nodes?.indexOf(chosen) ?? -1;
  const whole = () => [element("h2", {}, "Workflow"), ...fieldsOf(definition, WORKFLOW_FIELDS, "", editor)];
  inspector.replaceChildren(...(index >= 0 ? ofNode(graph(), chosen, placeOf("nodes", index), editor) : chosen ? ofEdge(graph(), chosen, editor) : whole()));
  if (isLocked) for (const control of inspector.querySelectorAll("input, select, textarea, button:not(.always)")) control.disabled = true;
}

function redraw() {
  const [nodes, edges] = [graph().nodes ?? [], graph().edges ?? []];
  const focused = canvas.contains(document.activeElement) && document.activeElement.dataset.node;
  const asDrawn = (node, index) => {
    const place = placeOf("nodes", index);
    const problem = wording(problemsAt(place), place);
    const title = problem || wording(problemsAt(place, warnings), place);
    const about = node[NODE_TYPES.get(node.type)?.summaryField];
    const words = typeof about === "string" ? `${node.type}: ${about.replace(/^tool:\w+:/, "")}` : "";
    return { id: node.id, type: node.type, title, about: title || words, classes: problem ? "failed" : title && "warned", isChosen: node === chosen, hasPort: !isLocked };
  };
  const classesOf = (edge, index) => (edge === chosen ? "chosen" : problemsAt(placeOf("edges", index)).length ? "failed" : "");
  draw(canvas, nodes.map(asDrawn), edges.map((edge, index) => ({ ...edge, classes: classesOf(edge, index) })));
  if (!nodes.length) canvas.append(element("p", { className: "subtle empty" }, "Add a node from the row above. The next one goes after the chosen node, or into the chosen edge."));
  if (focused) canvas.querySelector(`[data-node="${focused}"]`)?.focus({ preventScroll: true });
  const crumbs = [definition.name || "Workflow", ...loopsOnPath().map((loop) => loop.id)];
  const crumb = (name, depth) => [depth > 0 && " › ", element("button", { type: "button", className: "link", onclick: () => goTo(path.slice(0, depth)) }, name)];
  part("trail").replaceChildren(...crumbs.flatMap(crumb).filter(Boolean));
  if (!isLocked) part("undo").disabled = !history.length;
  showProblems();
}

function showProblems() {
  const fields = [...inspector.querySelectorAll("[data-place]")];
  for (const line of fields) line.textContent = wording(problemsAt(line.dataset.place), line.dataset.place);
  for (const line of inspector.querySelectorAll("[data-rest-of]")) {
    line.textContent = wording(problemsAt(line.dataset.restOf).filter(([where]) => !fields.some((one) => isUnder(where, one.dataset.place))), line.dataset.restOf);
  }
  // An unfinished graph always has problems, which its nodes show. List them only after a save, or in the YAML view.
  const listed = Object.entries(problems).filter(([where]) => hasTriedToSave || !yaml.parentElement.hidden || !where);
  if (obstacle) listed.unshift(["", obstacle]);
  part("problems").replaceChildren(...listed.slice(0, 10).map(([where, text]) => element("p", {}, where && element("code", {}, `${where} `), text)));
  part("problems").hidden = !listed.length;
  const warned = Object.values(warnings).slice(0, 10);
  part("warnings").replaceChildren(...warned.map((text) => element("p", {}, text)));
  part("warnings").hidden = !warned.length;
}

// Someone else has saved the draft. Shows what they changed; `merged` has their changes and ours.
function showConflict({ opened, lines, contested }, merged) {
  form.elements.opened.value = opened;
  // An earlier state lacks their changes, so going back to one and saving would undo them unseen.
  history.length = 0;
  [definition, path, chosen, isYamlAhead, lastChanged] = [merged, [], null, false, null];
  inspect();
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

// Posts the definition to be checked or saved. Returns true if the server parsed it and the reply is still current.
async function send(action) {
  clearTimeout(timer);
  const [number, isOfYaml] = [++asked, isYamlAhead];
  const body = new URLSearchParams(new FormData(form));
  body.set("action", action);
  if (action === "check") body.delete("opened");
  body.set("definition", isOfYaml ? yaml.value : JSON.stringify(definition));
  const answer = await fetch(location.pathname, { method: "POST", body })
    .then((response) => response.text())
    .then(parse)
    .catch(() => ({ problems: { "": "The server did not take this. You may be offline or signed out. Your work is still here." } }));
  if (answer.location) {
    window.onbeforeunload = null;
    location.assign(answer.location);
  }
  if (answer.location || number !== asked) return false;
  problems = answer.problems ?? { "": answer.message };
  warnings = answer.warnings ?? {};
  if (answer.conflict) {
    showConflict(answer.conflict, answer.definition);
    yaml.value = answer.yaml;
  } else if (answer.definition && isOfYaml) {
    history.push(JSON.stringify(definition));
    [definition, path, chosen, isYamlAhead, lastChanged] = [answer.definition, [], null, false, null];
    inspect();
  } else if (answer.definition && document.activeElement !== yaml) {
    yaml.value = answer.yaml;
  }
  redraw();
  return Boolean(answer.definition);
}

function checkSoon() {
  asked++;
  clearTimeout(timer);
  timer = setTimeout(() => send("check"), 350);
}

async function showView(name) {
  if (!isLocked && !(await send("check"))) return;
  for (const pane of form.querySelectorAll("[data-pane]")) pane.hidden = pane.dataset.pane !== name;
  for (const tab of form.querySelectorAll("[data-view]")) tab.ariaPressed = tab.dataset.view === name;
  showProblems();
}

function undo() {
  [definition, chosen, lastChanged, isYamlAhead] = [parse(history.pop()), null, null, false];
  const stillThere = path.reduce((holder, index) => holder?.nodes?.[index], definition);
  goTo(stillThere?.type === "foreach" ? path : []);
  checkSoon();
}

const nodeAt = (target) => graph().nodes?.[target?.closest("[data-node]")?.dataset.node];

function dragEdge(start) {
  const [from, picture] = [nodeAt(start.target), canvas.querySelector("svg")];
  const pointOf = (event) => {
    const { left, top } = picture.getBoundingClientRect();
    return `${event.clientX - left},${event.clientY - top}`;
  };
  const [origin, line] = [pointOf(start), picture.appendChild(shape("path", { class: "pulled" }))];
  const dragging = new AbortController();
  const end = (event) => {
    dragging.abort();
    line.remove();
    const to = event.type === "pointerup" && nodeAt(document.elementFromPoint(event.clientX, event.clientY));
    if (to && to !== from) editor.change(() => connect(graph(), from, to), { rebuilds: true });
  };
  addEventListener("pointermove", (event) => line.setAttribute("d", `M${origin} L${pointOf(event)}`), { signal: dragging.signal });
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, end, { signal: dragging.signal });
}

// Select on pointerdown, not click: leaving a field may redraw the canvas before the click is complete.
canvas.addEventListener("pointerdown", (event) => {
  if (event.target.matches(".port")) return dragEdge(event);
  const item = nodeAt(event.target) ?? graph().edges?.[event.target.closest("[data-edge]")?.dataset.edge] ?? null;
  const isOnScrollbar = event.target === canvas && (event.offsetX >= canvas.clientWidth || event.offsetY >= canvas.clientHeight);
  if (item !== chosen && !isOnScrollbar) choose(item);
});
canvas.addEventListener("click", (event) => event.detail === 0 && nodeAt(event.target) && choose(nodeAt(event.target)));
canvas.addEventListener("dblclick", () => chosen?.type === "foreach" && editor.open(chosen));
addEventListener("keydown", (event) => {
  const isOnCanvas = canvas.contains(event.target) || event.target === document.body;
  if (isOnCanvas && event.key === "Escape") choose(null);
  if (isOnCanvas && event.key === "Delete" && chosen && !isLocked) editor.remove(chosen);
});

for (const [type, { title }] of NODE_TYPES) {
  const add = () => {
    editor.change(() => (chosen = addNode(graph(), type, chosen)), { rebuilds: true });
    canvas.querySelector("[aria-pressed=true]").scrollIntoView({ block: "nearest", inline: "nearest" });
  };
  part("palette")?.append(Object.assign(button(`+ ${type}`, add), { title }));
}
for (const tab of form.querySelectorAll("[data-view]")) tab.onclick = () => showView(tab.dataset.view);
for (const saver of form.querySelectorAll("[data-action]")) {
  saver.onclick = async () => {
    if (form.querySelector("input[aria-invalid=true]")?.reportValidity() === false) return;
    hasTriedToSave = saver.disabled = true;
    await send(saver.dataset.action);
    saver.disabled = false;
  };
}
part("undo")?.addEventListener("click", undo);
yaml.oninput = () => {
  isYamlAhead = true;
  checkSoon();
};
form.onsubmit = (event) => event.preventDefault();
window.onbeforeunload = (event) => {
  if (isYamlAhead || JSON.stringify(definition) !== saved) event.preventDefault();
};
goTo([]);
