// The editor's steps to undo and redo. Each is a whole definition, as JSON.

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
