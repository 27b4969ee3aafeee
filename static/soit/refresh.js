// What every page that updates itself shares: it rests while its tab is hidden, and keeps what is being typed.

const FIELDS = "input:not([type=hidden]), textarea, select";
const FOCUSABLE = `${FIELDS}, a[href], button, summary, [tabindex]`;

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

// Fetches a page once the tab is visible. The header keeps that from counting as the user's activity.
// `posted` has the options of a request that the user did make.
export async function fetchPage(url, posted = null) {
  await untilVisible();
  const response = await fetch(url, posted ?? { headers: { "X-Soit-Refresh": "1" } });
  if (response.status >= 500) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Gives `old` the content of `fresh`. Fields and the focused element never leave the page, since that would
// lose their text, their caret, an open list of choices or a half-composed character.
export function update(old, fresh) {
  for (const { id } of old.querySelectorAll("details[id][open]")) {
    fresh.querySelector(`#${CSS.escape(id)}`)?.setAttribute("open", "");
  }
  const scrolled = [...old.querySelectorAll(".scrolls")].map((one) => one.scrollLeft);
  const twins = byIdentity(fresh);
  const kept = new Map([[fresh, old]]);
  let focused;
  for (const [identity, element] of byIdentity(old)) {
    const twin = twins.get(identity);
    const [isField, hasFocus] = [element.matches(FIELDS), element === document.activeElement];
    if (!twin || !(isField || hasFocus)) continue;
    const stays = keepInPlace(element, twin, kept);
    if (!stays && isField) twin.replaceWith(element);
    if (hasFocus) focused = stays || isField ? element : twin;
  }
  patch(old, fresh, kept);
  focused?.focus({ preventScroll: true });
  for (const [index, one] of old.querySelectorAll(".scrolls").entries()) {
    if (scrolled[index]) one.scrollLeft = scrolled[index];
  }
}

// Names each focusable element by what it is for, so that a note never moves to another approval's form.
function byIdentity(root) {
  const found = new Map();
  const counts = new Map();
  for (const element of root.querySelectorAll(FOCUSABLE)) {
    const name = JSON.stringify([
      element.tagName,
      element.parentElement.closest("[id]").getAttribute("id"),
      element.form?.getAttribute("action"),
      element.getAttribute("name") ?? element.getAttribute("href"),
      element.matches("button, [type=radio], [type=checkbox]") && element.value,
    ]);
    counts.set(name, (counts.get(name) ?? 0) + 1);
    found.set(name + counts.get(name), element);
  }
  return found;
}

// Adds an element and its ancestors to `kept`, by their twins. Returns false if they are nested differently now.
function keepInPlace(element, twin, kept) {
  const taken = new Set(kept.values());
  const pairs = [];
  for (; !kept.has(twin); [element, twin] = [element.parentElement, twin.parentElement]) {
    // A custom element draws itself only when it is inserted.
    if (taken.has(element) || element.tagName !== twin.tagName || twin.tagName.includes("-")) return false;
    pairs.push([twin, element]);
  }
  if (kept.get(twin) !== element) return false;
  for (const pair of pairs) kept.set(...pair);
  return true;
}

function patch(old, fresh, kept) {
  if (old.matches(FIELDS)) return old;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const children = new Set([...fresh.childNodes].map((one) => (kept.has(one) ? patch(kept.get(one), one, kept) : one)));
  for (const child of [...old.childNodes]) if (!children.has(child)) child.remove();
  let next = old.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
  return old;
}
