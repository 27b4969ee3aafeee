// Says when the agent's form has unsaved changes, asks before they are lost, and keeps its place across a save.

import "./tool-picker.js";

const form = document.getElementById("agent-form");
const note = document.querySelector("[data-unsaved]");
const SCROLL = `soit-scroll ${location.pathname}`;

const isSaved = ([name]) => name !== "message" && name !== "attachments";
const values = () => JSON.stringify([...new FormData(form)].filter(isSaved));
// A form that came back with an error shows values that are not stored.
const saved = form.querySelector("[role=alert]") ? "" : values();
let isSaving = false;

form.addEventListener("input", () => note && (note.hidden = values() === saved));
if (note) note.hidden = saved !== "";

form.addEventListener("submit", (event) => {
  isSaving = true;
  if (event.submitter?.closest(".draft-chat")) sessionStorage.setItem(SCROLL, scrollY);
});
addEventListener("pageshow", () => (isSaving = false));
addEventListener("beforeunload", (event) => !isSaving && values() !== saved && event.preventDefault());

if (saved && sessionStorage.getItem(SCROLL) !== null) {
  scrollTo(0, Number(sessionStorage.getItem(SCROLL)));
  form.elements.message?.focus({ preventScroll: true });
}
sessionStorage.removeItem(SCROLL);
