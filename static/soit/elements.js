// Builds elements. Strings become text, never markup.

export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  made.append(...children.flat().filter((child) => child || child === 0));
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) made.setAttribute(name, value);
    else made[name] = value;
  }
  return made;
}

export function shape(tag, attributes = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function button(text, onclick, more = "") {
  return element("button", { type: "button", className: `button ${more}`, onclick }, text);
}
