// Decides what the panel beside the canvas shows.

import { ofEdge, ofNode, ofWorkflow } from "./editor-inspector.js";
import { pathOf } from "./editor-places.js";
import { element } from "./elements.js";
import { iconOf, kindOf } from "./graph-kinds.js";

export function panelIn(inspector, editor) {
  const content = inspector.querySelector("[data-content]");
  // Whether a node's panel shows its last test, in place of its settings.
  let showsResult = false;
  let updateResult = () => {};

  // The second click of a double click may land on whatever the first one brought up.
  const ignoreRepeat = (event) => {
    if (event.detail < 2 || !event.target.closest("button, [type=checkbox]")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  inspector.addEventListener("click", ignoreRepeat, { capture: true });

  function show(children) {
    // Blur the focused field first, so that its change event fires before it is replaced.
    if (content.contains(document.activeElement)) inspector.focus({ preventScroll: true });
    content.replaceChildren(...children);
    inspector.hidden = !children.length;
    updateResult = () => {};
    if (!editor.choices) for (const control of content.querySelectorAll("input, select, textarea, button")) control.disabled = true;
  }

  function showNode(found) {
    const { item, loops } = found;
    const settings = element("div", {}, ofNode(found, editor));
    const note = element("p", { className: "notice warning" }, "This is from an earlier test. Test again to see the workflow as it is now.");
    const result = element("div", {}, note, editor.test?.details);
    const tab = (text, isResult) => {
      const onclick = () => {
        showsResult = isResult;
        updateResult();
      };
      return element("button", { type: "button", onclick }, text);
    };
    const tabs = element("div", { className: "choices halves" }, tab("Settings", false), tab("Last test", true));
    show([element("h2", {}, iconOf(item.type), kindOf(item.type).title), tabs, settings, result]);
    updateResult = () => {
      const key = pathOf(loops, item.id);
      tabs.hidden = editor.test?.results?.nodes.get(key)?.type !== item.type;
      settings.hidden = showsResult && !tabs.hidden;
      result.hidden = !settings.hidden;
      [tabs.firstChild.ariaPressed, tabs.lastChild.ariaPressed] = [!settings.hidden, settings.hidden];
      note.hidden = Boolean(editor.test?.isCurrent());
      editor.test?.showOnly(key);
    };
    updateResult();
  }

  return {
    show,
    showWorkflow: () => show(ofWorkflow(editor.definition(), editor)),
    // `found` is from editor-places.js.
    showItem(found, { isResultFirst = showsResult } = {}) {
      showsResult = isResultFirst;
      if (found.isNode) showNode(found);
      else show(ofEdge(found.graph, found.item, editor));
    },
    // Calls `rebuild`, and gives the focus to the control that has taken the focused one's place.
    keepingFocus(rebuild) {
      const controls = () => [...content.querySelectorAll("input, select, textarea")];
      const index = controls().indexOf(document.activeElement);
      rebuild();
      controls()[index]?.focus({ preventScroll: true });
    },
    updateResult: () => updateResult(),
  };
}
