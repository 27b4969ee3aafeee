// The editor's controls. Each is given a value, and a function to call with the new one.

import { element } from "./elements.js";

// Keeps the original digits of a number that JavaScript would round or reformat, such as a 70-bit integer.
const keepingDigits = (_, value, context) =>
  typeof value === "number" && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value;

export const parse = (text) => JSON.parse(text, keepingDigits);

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);

function readLoosely(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

const writeLoosely = (value) => (typeof value === "string" && readLoosely(value) === value ? value : JSON.stringify(value));

const unlessEmpty = (set, read = (text) => text) => (event) => set(event.target.value === "" ? undefined : read(event.target.value));

export const line = (value, set) => element("input", { type: "text", value: value ?? "", oninput: unlessEmpty(set) });

export const prose = (value, set) => element("textarea", { rows: 3, value: value ?? "", oninput: unlessEmpty(set) });

export const code = (value, set) =>
  element("textarea", { rows: 2, className: "code", spellcheck: false, value: value ?? "", oninput: unlessEmpty(set) });

// Takes any value: the text is read as JSON if it parses, and as a string otherwise.
export const loose = (value, set) =>
  element("textarea", {
    rows: 1,
    className: "code",
    spellcheck: false,
    value: value === undefined ? "" : writeLoosely(value),
    oninput: unlessEmpty(set, readLoosely),
  });

// Takes text, and keeps it as text even if it looks like a number. Another value from the YAML stays editable.
export const text = (value, set) => (value === undefined || typeof value === "string" ? prose : loose)(value, set);

// What was typed for a field of this JSON type. A field that takes text never gets a number.
const readAs = (type, typed) => (type === "string" ? typed : readLoosely(typed));

const writeAs = (type, value) => (type === "string" && typeof value === "string" ? value : writeLoosely(value));

// Reads an object's values again as if they had been typed for other fields, such as another tool's.
export function retyped(given, before, after) {
  if (!isObject(given)) return given;
  const convert = (name, value) => {
    const [was, is] = [before.get(name), after.get(name)];
    return is && is !== was && (is === "string") !== (typeof value === "string") ? readAs(is, writeAs("string", value)) : value;
  };
  return Object.fromEntries(Object.entries(given).map(([name, value]) => [name, convert(name, value)]));
}

export const number = (bounds) => (value, set) =>
  element("input", { type: "number", step: "any", ...bounds, value: value === undefined ? "" : writeLoosely(value), oninput: unlessEmpty(set, Number) });

export const tick = (value, set) => element("input", { type: "checkbox", checked: Boolean(value), onchange: (event) => set(event.target.checked) });

export const pick = (choices, blank = "", labelOf = String) => (value, set) => {
  const known = [...new Set([...choices, ...(value === undefined ? [] : [value])])];
  return element(
    "select",
    { value: value === undefined ? "" : known.indexOf(value), onchange: unlessEmpty(set, (index) => known[index]) },
    element("option", { value: "" }, blank),
    known.map((choice, index) => element("option", { value: index }, labelOf(choice))),
  );
};

export const several = (choices) => (value, set) => {
  const chosen = new Set(Array.isArray(value) ? value : []);
  const toggle = (choice) => (isOn) => {
    chosen[isOn ? "add" : "delete"](choice);
    set([...chosen]);
  };
  const boxes = [...new Set([...choices, ...chosen])].map((choice) => element("label", {}, tick(chosen.has(choice), toggle(choice)), ` ${choice}`));
  return element("div", { className: "across" }, boxes);
};

// A table that grows as it is filled in. `cells` makes the controls after each row's name.
function table(rows, cells, changed) {
  const body = element("div", { className: "pairs-of" });
  const add = (row) => {
    const rename = (name) => {
      row.name = name;
      if (row === rows.at(-1)) add(rows[rows.push({}) - 1]);
      update();
    };
    const name = line(row.name, rename);
    name.placeholder = name.ariaLabel = "Field";
    body.append(element("div", {}, name, cells(row, update)));
  };
  const update = () => {
    const names = rows.map((row) => row.name);
    const twice = names.map((name) => Boolean(name) && names.indexOf(name) !== names.lastIndexOf(name));
    body.querySelectorAll(":scope > div > input").forEach((input, index) => {
      input.ariaInvalid = twice[index];
      input.setCustomValidity(twice[index] ? "Two fields have this name." : "");
    });
    // Do not report a change while two rows share a name: one of their values would be lost.
    if (!twice.includes(true)) changed(rows.filter((row) => row.name));
  };
  rows.push({});
  rows.forEach(add);
  return body;
}

// Edits an object as rows of keys and values, or any other value in one box. `expected` maps keys to their
// JSON types, and each gets a row. `wrap` is given each box that takes a value, and whether that may be JSON.
export const value = (expected, wrap) => (given, set) => {
  const holder = element("div");
  const show = (isFields) => {
    const object = isObject(given) ? given : {};
    const rows = [...new Set([...Object.keys(object), ...expected.keys()])].map((name) => ({ name, value: object[name] }));
    const cell = (row, update) => {
      const shown = row.value === undefined ? "" : writeAs(expected.get(row.name), row.value);
      const control = code(shown, (typed) => update((row.typed = typed ?? "")));
      Object.assign(control, { rows: 1, placeholder: "Value", ariaLabel: `Value of ${row.name ?? "the field"}` });
      return wrap(control, expected.get(row.name) !== "string");
    };
    const gather = (named) => {
      // The row's name decides how its text is read, and may have been typed after the text.
      for (const row of named) if ("typed" in row) row.value = row.typed === "" ? undefined : readAs(expected.get(row.name), row.typed);
      const filled = named.filter((row) => row.value !== undefined);
      set((given = filled.length ? Object.fromEntries(filled.map((row) => [row.name, row.value])) : undefined));
    };
    const whole = () => wrap(Object.assign(loose(given, (typed) => set((given = typed))), { rows: 2, ariaLabel: "Value" }), true);
    const toggle = element("button", { type: "button", className: "link", onclick: () => show(!isFields) }, isFields ? "Give one value instead" : "Give fields instead");
    holder.replaceChildren(isFields ? table(rows, cell, gather) : whole(), toggle);
  };
  show(isObject(given) || (given === undefined && expected.size > 0));
  return holder;
};

// The JSON types, in plain words.
export const TYPES = new Map(Object.entries({ string: "text", number: "number", integer: "whole number", boolean: "true or false", array: "list", object: "fields" }));

// Edits the properties of a JSON Schema. Its other keywords are kept, and can be edited in the YAML view.
export function schema(given, set) {
  const { properties, required, ...rest } = isObject(given) ? given : {};
  const [rules, needed] = [isObject(properties) ? properties : {}, Array.isArray(required) ? required : []];
  const rows = [...new Set([...Object.keys(rules), ...needed])].map((name) => ({ name, rule: rules[name] ?? {}, isRequired: needed.includes(name) }));
  const cells = (row, update) => [
    Object.assign(pick(TYPES.keys(), "any type", (type) => TYPES.get(type) ?? String(type))(row.rule?.type, (type) => update((row.rule = { ...row.rule, type }))), { ariaLabel: "Type" }),
    element("label", { className: "unbroken" }, tick(row.isRequired, (isOn) => update((row.isRequired = isOn))), " required"),
  ];
  return table(rows, cells, (named) => {
    const must = named.filter((row) => row.isRequired).map((row) => row.name);
    const fields = { properties: Object.fromEntries(named.map((row) => [row.name, row.rule ?? {}])), ...(must.length && { required: must }) };
    const saysMore = Object.keys(rest).some((keyword) => keyword !== "type");
    set(named.length ? { type: "object", ...rest, ...fields } : saysMore ? rest : undefined);
  });
}
