// The editor's steps to undo and redo. Each is a whole definition, as JSON.

const KEPT = "workflow history";
const MOST_KEPT = 50;

export class History {
  #past = [];
  #future = [];
  #lastField = null;

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  // Consecutive changes to the same `field`, such as its keystrokes, are one step.
  record(before, field = null) {
    if (field === null || field !== this.#lastField) this.#past.push(before);
    [this.#future, this.#lastField] = [[], field];
  }

  undo(present) {
    return this.#move(present, this.#past, this.#future);
  }

  redo(present) {
    return this.#move(present, this.#future, this.#past);
  }

  // A save loads the page again. This hands the steps to that page.
  keep(saved) {
    try {
      sessionStorage.setItem(KEPT, JSON.stringify({ saved, past: this.#past.slice(-MOST_KEPT), future: this.#future.slice(-MOST_KEPT) }));
    } catch {
      // Too large for the browser's storage. The save has still been made.
    }
  }

  // The steps that were kept, unless `present` is another draft than was saved: they would undo its changes unseen.
  static kept(present) {
    const [steps, kept] = [new History(), JSON.parse(sessionStorage.getItem(KEPT))];
    sessionStorage.removeItem(KEPT);
    if (kept?.saved === present) [steps.#past, steps.#future] = [kept.past, kept.future];
    return steps;
  }

  #move(present, from, to) {
    this.#lastField = null;
    to.push(present);
    return from.pop();
  }
}

// "undo", "redo" or "" for a key press. A text field keeps these keys for its own text.
export function historyKey(event) {
  const isInText = event.target.matches("textarea, input:not([type=checkbox], [type=radio])");
  if (isInText || event.altKey || !(event.ctrlKey || event.metaKey)) return "";
  const key = event.key.toLowerCase();
  if (key === "z") return event.shiftKey ? "redo" : "undo";
  return key === "y" && event.ctrlKey ? "redo" : "";
}
