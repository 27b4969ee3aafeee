// A list of buttons with a search box above it. The arrow keys move through it, and Enter takes the first match.

import { element } from "./elements.js";

export function searchable(label, children) {
  const list = element("div", { className: "options" }, children);
  const none = element("p", { className: "help", hidden: true }, "Nothing matches.");
  const shown = () => [...list.querySelectorAll("button:not([hidden])")];
  const narrow = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const option of list.querySelectorAll("button")) {
      option.hidden = !words.every((word) => `${option.textContent} ${option.value}`.toLowerCase().includes(word));
    }
    for (const group of list.querySelectorAll("section")) group.hidden = !group.querySelector("button:not([hidden])");
    none.hidden = shown().length > 0;
  };
  const search = element("input", { type: "search", placeholder: label, ariaLabel: label, oninput: narrow });
  const onkeydown = (event) => {
    const [stops, step] = [[search, ...shown()], { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (step) stops[stops.indexOf(event.target) + step]?.focus();
    else if (event.key === "Enter" && event.target === search && !event.isComposing) stops[1]?.click();
    else return;
    event.preventDefault();
  };
  return element("div", { onkeydown }, search, list, none);
}
