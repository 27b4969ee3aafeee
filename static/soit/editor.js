// The workflow editor. It holds one definition. The server validates it, and converts it to and from YAML.

import { editorCanvas } from "./editor-canvas.js";
import { addNode, connect, lastNodeOf, obstacleToRemoving, removeNode } from "./editor-changes.js";
import { parse } from "./editor-fields.js";
import { History, historyKey } from "./editor-history.js";
import { explained, list, markFields, showConflict } from "./editor-notices.js";
import { palette } from "./editor-palette.js";
import { panelIn } from "./editor-panel.js";
import { atPlace, locate } from "./editor-places.js";
import { testPanel } from "./editor-test.js";

const root = document.getElementById("editor");
const part = (name) => root.querySelector(`[data-${name}]`);
const [tokens, inspector, yaml] = ["tokens", "inspector", "yaml"].map(part);
const state = parse(document.getElementById("editor-state").textContent);
const isLocked = !state.choices;

let { definition, warnings } = state;
const saved = JSON.stringify(definition);
let steps = History.kept(tokens.elements.opened.value);
// A node, an edge, the definition itself for the workflow's own settings, or null.
let chosen = definition.nodes?.length ? null : definition;
let problems = {};
// Why the last attempt to remove or connect a node was refused.
let obstacle = "";
let isYamlAhead = false;
let hasTriedToSave = false;
let asked = 0;
let timer;

const editor = {
  choices: state.choices,
  definition: () => definition,
  test: state.testUrl ? testPanel({ url: state.testUrl, tokens, definition: () => definition, onChange: redraw }) : null,
  // Applies an edit. `of` names the field that it changes, if it is one of many such as keystrokes.
  change(make, { rebuilds = false, of = null } = {}) {
    const before = JSON.stringify(definition);
    obstacle = "";
    make();
    if (JSON.stringify(definition) !== before) steps.record(before, of);
    if (rebuilds) panel.keepingFocus(inspect);
    redraw();
    checkSoon();
  },
  remove(item) {
    const { graph, isNode } = locate(definition, item);
    const reason = isNode && obstacleToRemoving(graph, item);
    if (reason) return refuse(reason);
    const drop = () => (graph.edges = graph.edges.filter((edge) => edge !== item));
    editor.change(isNode ? () => removeNode(graph, item) : drop, { rebuilds: true });
    if (!chosen) canvas.focus(null);
  },
  connect(from, to) {
    const { graph } = locate(definition, from);
    if (graph !== locate(definition, to).graph) return refuse("An edge cannot enter or leave a loop. Connect the loop itself: its nodes may read whatever comes before it.");
    editor.change(() => connect(graph, from, to), { rebuilds: true });
  },
  choose(item, { takesFocus = false } = {}) {
    // Blur the focused field first, so that its change event fires before the panel is replaced.
    if (inspector.contains(document.activeElement)) inspector.focus({ preventScroll: true });
    chosen = item;
    inspect({ isResultFirst: Boolean(editor.test?.isCurrent()) });
    bringIntoView();
    if (item && takesFocus) inspector.focus({ preventScroll: true });
  },
  // Offers the kinds of node, to add one after `item`, into it if it is an edge, or inside it if it is a loop.
  offerNodes(item, { isInside = false } = {}) {
    const found = locate(definition, item);
    const [graph, after] = isInside ? [item, lastNodeOf(item)] : [found?.graph ?? definition, found?.item];
    const alone = graph.nodes?.length ? "It starts a branch of its own. To put it after a node, choose that node first." : "It is the first to run.";
    const where = isInside ? `It goes inside ${item.id}.` : !found ? alone : found.isNode ? `It goes after ${item.id}.` : `It goes between ${item.from} and ${item.to}.`;
    const add = (type) => {
      editor.change(() => (chosen = addNode(graph, type, after)));
      editor.choose(chosen, { takesFocus: true });
    };
    chosen = found?.item ?? null;
    panel.show(palette(where, add));
    bringIntoView();
    // After the press that asked for it has moved the focus.
    requestAnimationFrame(() => inspector.querySelector("[type=search]")?.focus({ preventScroll: true }));
  },
};
const canvas = editorCanvas(root.querySelector(".board"), editor);
const panel = panelIn(inspector, editor);

function refuse(reason) {
  obstacle = reason;
  showProblems();
  part("problems").scrollIntoView({ block: "nearest" });
}

function inspect(options) {
  const found = locate(definition, chosen);
  if (found) return panel.showItem(found, options);
  if (chosen === definition) return panel.showWorkflow();
  chosen = null;
  panel.show([]);
}

function bringIntoView() {
  redraw();
  canvas.reveal(chosen);
  inspector.scrollTop = 0;
  inspector.scrollIntoView({ block: "nearest" });
}

function redraw() {
  canvas.draw({ definition, problems, warnings, chosen, tested: editor.test?.isCurrent() ? editor.test.results : null, isEditable: !isLocked });
  panel.updateResult();
  enableHistory();
  showProblems();
}

// YAML that has not been read yet is no step of the history, so an undo or a redo would lose it.
const canTravel = (direction) => !isYamlAhead && (direction === "undo" ? steps.canUndo : steps.canRedo);

function enableHistory() {
  for (const direction of isLocked ? [] : ["undo", "redo"]) part(direction).disabled = !canTravel(direction);
}

function showProblems() {
  markFields(definition, problems);
  // An unfinished graph always has problems, which its nodes show. List them only after a save, or in the YAML view.
  const listed = Object.entries(problems).filter(([where]) => hasTriedToSave || !yaml.parentElement.hidden || !where);
  // The YAML view gives a problem's path. The canvas gives the form's labels, and a button that opens the form.
  const asListed = ([where, text]) => {
    if (!where || !yaml.parentElement.hidden) return { where, text };
    const { found, labels, text: words } = explained(definition, [where, text]);
    const names = !found ? [] : [found.isNode ? found.item.id : `The edge from ${found.item.from} to ${found.item.to}`];
    const show = found || labels.length ? () => editor.choose(found?.item ?? definition, { takesFocus: true }) : null;
    return { where: [...names, ...labels].join(" › "), text: words, show };
  };
  list([...(obstacle ? [{ text: obstacle }] : []), ...listed.slice(0, 10).map(asListed)], Object.values(warnings));
}

// Takes a whole new definition. The chosen node stays chosen if it is still in its place.
function replaceWith(other) {
  const found = locate(definition, chosen);
  const twin = found?.isNode && atPlace(other, found.place)?.item;
  chosen = chosen === definition ? other : twin && twin.type === chosen.type ? twin : null;
  [definition, isYamlAhead, obstacle] = [other, false, ""];
  inspect();
}

// Posts the definition to be checked or saved. Returns true if the server parsed it and the reply is still current.
async function send(action) {
  clearTimeout(timer);
  const [number, isOfYaml] = [++asked, isYamlAhead];
  const body = new URLSearchParams(new FormData(tokens));
  body.set("action", action);
  if (action === "check") body.delete("opened");
  body.set("definition", isOfYaml ? yaml.value : JSON.stringify(definition));
  // A save ends by leaving the page, which would lose whatever is edited meanwhile.
  if (action !== "check") root.inert = true;
  const answer = await fetch(location.pathname, { method: "POST", body })
    .then((response) => response.text())
    .then(parse)
    .catch(() => ({ problems: { "": "The server did not take this. You may be offline or signed out. Your work is still here." } }));
  if (answer.location) {
    window.onbeforeunload = null;
    if (isOfYaml) steps.record(JSON.stringify(definition));
    // A stored workflow has its name for good, so the steps from before it was named are of no use.
    if (editor.test) steps.keep(answer.opened);
    location.assign(answer.location);
  } else if (action !== "check") root.inert = false;
  if (answer.location || number !== asked) return false;
  problems = answer.problems ?? { "": answer.message };
  warnings = answer.warnings ?? {};
  if (answer.conflict) {
    tokens.elements.opened.value = answer.conflict.opened;
    // An earlier state lacks their changes, so going back to one and saving would undo them unseen.
    [steps, chosen, yaml.value] = [new History(), null, answer.yaml];
    replaceWith(answer.definition);
    showConflict(answer.conflict);
  } else if (answer.definition && isOfYaml) {
    if (JSON.stringify(answer.definition) !== JSON.stringify(definition)) steps.record(JSON.stringify(definition));
    replaceWith(answer.definition);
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

// Returns false if the YAML must be corrected first.
async function showView(name) {
  if (!isLocked && !(await send("check"))) return false;
  for (const pane of root.querySelectorAll("[data-pane]")) pane.hidden = pane.dataset.pane !== name;
  for (const tab of root.querySelectorAll("[data-view]")) tab.ariaPressed = tab.dataset.view === name;
  redraw();
  return true;
}

const onCanvas = (act) => async () => (yaml.parentElement.hidden || (await showView("canvas"))) && act();
const areFieldsValid = () => inspector.querySelector("input[aria-invalid=true]:invalid")?.reportValidity() !== false;

function travel(direction) {
  if (!canTravel(direction)) return;
  replaceWith(parse(steps[direction](JSON.stringify(definition))));
  redraw();
  checkSoon();
}

async function openTest() {
  // A run belongs to a stored workflow, so a new one is saved first. It comes back with the test open.
  if (!editor.test) return send("test");
  if (!editor.test.isOpen() && (!(await showView("canvas")) || Object.keys(problems).length)) return;
  chosen = null;
  panel.show([editor.test.panel]);
  bringIntoView();
  if (!editor.test.isOpen()) editor.test.ask();
}

function closePanel() {
  const item = chosen;
  editor.choose(null);
  canvas.focus(item);
}

addEventListener("keydown", (event) => {
  if (root.inert || event.target.closest("dialog") || event.isComposing) return;
  const isOnCanvas = canvas.contains(event.target) || event.target === document.body || event.target === inspector;
  const direction = isLocked || isYamlAhead ? "" : historyKey(event);
  // The node with the focus is the one that the keyboard is at, whichever is chosen.
  const doomed = (event.target.matches(".node:focus-visible") && canvas.itemAt(event.target)) || locate(definition, chosen)?.item;
  if (direction) travel(direction);
  else if (event.key === "Escape" && (isOnCanvas || inspector.contains(event.target))) closePanel();
  else if (["Delete", "Backspace"].includes(event.key) && isOnCanvas && doomed && !isLocked && yaml.parentElement.hidden) editor.remove(doomed);
  else return;
  event.preventDefault();
});
for (const tab of root.querySelectorAll("[data-view]")) tab.onclick = () => showView(tab.dataset.view);
for (const saver of root.querySelectorAll("[data-action]")) {
  saver.onclick = async () => {
    if (!areFieldsValid()) return;
    hasTriedToSave = saver.disabled = true;
    await (saver.dataset.action === "test" ? openTest() : send(saver.dataset.action));
    saver.disabled = false;
  };
}
for (const direction of ["undo", "redo"]) part(direction)?.addEventListener("click", () => travel(direction));
part("add")?.addEventListener("click", onCanvas(() => editor.offerNodes(chosen)));
part("settings").onclick = onCanvas(() => editor.choose(definition, { takesFocus: true }));
part("close").onclick = closePanel;
yaml.oninput = () => {
  isYamlAhead = true;
  enableHistory();
  checkSoon();
};
window.onbeforeunload = (event) => {
  if (isYamlAhead || JSON.stringify(definition) !== saved) event.preventDefault();
};
// After a save, Back may restore this page as it was left: inert, and behind the stored draft.
addEventListener("pageshow", (event) => event.persisted && root.inert && location.reload());
inspect();
redraw();
if (location.hash === "#test" && editor.test) {
  history.replaceState(null, "", location.pathname);
  openTest();
}
