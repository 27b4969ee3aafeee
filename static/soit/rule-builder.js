// Keeps a rule's sentences, its CEL and its trial in step as any of them is edited. The server works them out.
// Without this script, the form has only the CEL.

const template = document.getElementById("builder");
const when = document.getElementById("id_when");
const form = when.form;
const [sentences, trial] = template.content.cloneNode(true).children;
// While it has a value, the sentences are newer than the CEL, and the server goes by them.
const built = Object.assign(document.createElement("input"), { type: "hidden", name: "built", value: template.dataset.built });
when.before(sentences, built);
when.parentElement.append(trial);

let latest = 0;
let timer;
let mustRedraw = false;

function ask({ redraw, delay = 0 }) {
  const asked = ++latest;
  mustRedraw ||= redraw;
  clearTimeout(timer);
  trial.ariaBusy = "true";
  timer = setTimeout(async () => {
    const answer = await fetch(template.dataset.url, { method: "POST", body: new URLSearchParams(new FormData(form)) })
      .then((response) => response.json())
      .catch(() => ({}));
    if (asked === latest) show(answer);
  }, delay);
}

function show(answer) {
  trial.ariaBusy = "false";
  if (answer.trial === undefined) {
    trial.textContent = "The rule could not be tried just now. You can still save it.";
    return;
  }
  if (built.value && answer.when !== null) when.value = answer.when;
  when.rows = Math.min(Math.max(Math.ceil(when.value.length / 90) + when.value.split("\n").length - 1, 2), 12);
  trial.replaceChildren(...nodesOf(answer.trial));
  if (mustRedraw) redrawWith(answer.sentences);
}

function redrawWith(html) {
  const focused = sentences.contains(document.activeElement) ? document.activeElement : null;
  mustRedraw = false;
  sentences.replaceChildren(...nodesOf(html));
  if (!focused) return;
  const blanks = "select, input[type=text]";
  const newest = focused.matches("[data-add]") && [...sentences.querySelectorAll(".sentence")].at(-1)?.querySelector(blanks);
  const next = newest || sentences.querySelector(`:is(${blanks}, [type=checkbox])[name="${focused.name}"]`);
  next?.focus();
  if (next?.type === "text") next.setSelectionRange(focused.selectionStart, focused.selectionEnd);
}

const nodesOf = (html) => new DOMParser().parseFromString(html, "text/html").body.children;

form.addEventListener("input", ({ target }) => {
  if (target === when) {
    built.value = "";
    ask({ redraw: true, delay: 300 });
  } else if (sentences.contains(target)) {
    built.value = "yes";
    const isTyped = target.type === "text";
    // Only these choices change which blanks there are, or what those offer.
    ask({ redraw: target.matches("[data-add], [name$=-comparison], [name$=-tool]"), delay: isTyped ? 300 : 0 });
  } else if (/^(tool|model|action)/.test(target.name)) {
    ask({ redraw: true, delay: target.tagName === "TEXTAREA" ? 300 : 0 });
  }
});

sentences.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-remove], [data-start-again]")) return;
  target.closest(".sentence")?.remove();
  built.value = "yes";
  ask({ redraw: true });
});

ask({ redraw: false });
