// Gives the search in the frame its shortcuts, and suggestions while one types. The form works without this script.

const form = document.querySelector("form.find");
const field = form.elements.find;
const list = document.getElementById("suggestions");
const PAUSE = 120;
let timer;
let request;
// The text that the list answers. Enter must not open a suggestion for an earlier text.
let answered;

const chosen = () => list.querySelector("[aria-selected=true]");

function choose(option) {
  for (const one of list.children) one.ariaSelected = one === option;
  if (option) field.setAttribute("aria-activedescendant", option.id);
  else field.removeAttribute("aria-activedescendant");
  option?.scrollIntoView({ block: "nearest" });
}

function show(isShown) {
  list.hidden = !isShown;
  field.ariaExpanded = isShown;
  choose(isShown ? list.firstElementChild : null);
}

function close() {
  clearTimeout(timer);
  request?.abort();
  show(false);
}

async function suggest() {
  const text = field.value;
  request?.abort();
  request = new AbortController();
  try {
    const query = new URLSearchParams({ find: text, suggest: "" });
    const response = await fetch(`${form.action}?${query}`, { signal: request.signal });
    if (!response.ok || response.redirected) return show(false);
    list.replaceChildren(...new DOMParser().parseFromString(await response.text(), "text/html").body.children);
    answered = text;
    show(true);
  } catch (error) {
    // Enter still submits the form, and that page says what is wrong.
    if (error.name !== "AbortError") show(false);
  }
}

field.role = "combobox";
field.setAttribute("aria-controls", list.id);
field.setAttribute("aria-keyshortcuts", "/ Control+K Meta+K");
form.querySelector("kbd").hidden = false;
show(false);

field.addEventListener("input", () => {
  clearTimeout(timer);
  if (field.value.trim()) timer = setTimeout(suggest, PAUSE);
  else close();
});
field.addEventListener("blur", close);
// A click on a suggestion would otherwise take the focus, and close the list under it.
list.addEventListener("mousedown", (event) => event.preventDefault());

field.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (list.hidden) {
    if (event.key === "ArrowDown" && field.value.trim()) suggest();
    return;
  }
  if (event.key === "ArrowDown") choose(chosen().nextElementSibling ?? list.firstElementChild);
  else if (event.key === "ArrowUp") choose(chosen().previousElementSibling ?? list.lastElementChild);
  else if (event.key === "Escape") close();
  else if (event.key === "Enter" && answered === field.value) chosen().click();
  else return;
  event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  const hasModifier = event.ctrlKey || event.metaKey;
  const isTyping = event.target.closest("input, textarea, select, [contenteditable]");
  const isShortcut = hasModifier ? event.key === "k" : event.key === "/" && !isTyping;
  if (!isShortcut || event.altKey || event.defaultPrevented) return;
  event.preventDefault();
  if (!field.checkVisibility()) document.getElementById("drawer").showPopover();
  field.select();
  field.focus();
});
