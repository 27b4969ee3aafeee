// A test run inside the editor. The server draws its form and its results, and this shows them in the panel.

import { button, element } from "./elements.js";
import { fetchPage, pause, update } from "./refresh.js";
import { readEvents } from "./run-events.js";

const UNREACHED = "The server did not answer. You may be offline or signed out. Your work is still here.";

// Indexes a run's drawing (apps/console/presenters/run_graph.py) by the keys of its nodes and edges.
function indexed(drawing, results = { nodes: new Map(), edges: new Map(), input: drawing.input }) {
  for (const edge of drawing.edges) results.edges.set(`${edge.key} ${edge.to} ${edge.when ?? ""}`, edge.state);
  for (const node of drawing.nodes) {
    results.nodes.set(node.key, node);
    if (node.body) indexed(node.body, results);
  }
  return results;
}

const labelled = (form) => [...form.elements].filter((field) => field.labels?.length).map((field) => [field.labels[0].textContent, field]);
const errorsIn = (page) => [...page.querySelectorAll("main :is(.errorlist, .notice.error, .alone p)")].map((one) => one.textContent.trim()).join(" ");

// `url` is the workflow's test page. `onChange` is called whenever the results have changed.
export function testPanel({ url, tokens, definition, onChange }) {
  const [formPlace, refusal] = [element("div"), element("p", { className: "notice error", role: "alert", hidden: true })];
  const [summary, details] = [element("div", { id: "test-summary" }), element("div", { id: "test-details" })];
  const again = element("p", { className: "again" }, button("Test again", () => test.ask(), "primary"));
  const hint = element("p", { className: "subtle hint" }, "Choose a node to see its input and output.");
  const memory = `last-test ${tokens.elements.workspace_id.value} ${url}`;
  let [runId, query, tested, schemaOfForm, typed] = [sessionStorage.getItem(memory), "", null, null, new Map()];
  let [isStale, isReading, isPosting] = [false, false, false];

  const say = (text) => Object.assign(refusal, { textContent: text, hidden: !text });
  const schema = () => JSON.stringify(definition().input_schema);
  const post = (address, body) => fetchPage(address, { method: "POST", body: new URLSearchParams(body) }).catch(() => new Document());

  function showForm(page) {
    const form = page.querySelector("#test-form");
    say(form ? "" : errorsIn(page) || UNREACHED);
    if (form) formPlace.replaceChildren(form);
    [formPlace.hidden, again.hidden] = [false, true];
    return form;
  }

  function showResults(page) {
    const fresh = page.querySelector("[data-graph-of]");
    if (fresh?.dataset.graphOf !== runId) return;
    test.results = indexed(JSON.parse(page.querySelector("[data-drawing] script").textContent));
    for (const link of page.querySelectorAll("a:not([data-item])")) link.target = "_blank";
    for (const place of [summary, details]) {
      const part = page.querySelector(place === summary ? "[data-summary]" : "[data-details]");
      update(place, element("div", { id: place.id }, ...part.childNodes));
    }
    onChange();
  }

  async function refresh() {
    isStale = true;
    if (isReading) return;
    for (isReading = true; isStale; ) {
      isStale = false;
      await fetchPage(`/console/runs/${runId}/graph/${query}`).then(showResults, () => pause(1000).then(() => (isStale = true)));
    }
    isReading = false;
  }

  const follow = (id) => readEvents(id, (event) => id === runId && event.type !== "text.delta" && refresh());

  async function start(form) {
    typed = new Map(labelled(form).map(([label, field]) => [label, field.value]));
    // The form's fields are named by their position in the schema.
    if (schemaOfForm !== schema()) return test.ask().then(() => say("The workflow's input has changed. Check these fields, and start again."));
    const sent = JSON.stringify(definition());
    const page = await post(url, [...new FormData(form), ["definition", sent]]);
    const id = page.querySelector("[data-graph-of]")?.dataset.graphOf;
    if (!id) return showForm(page);
    [runId, query, tested] = [id, "", sent];
    sessionStorage.setItem(memory, id);
    say("");
    [formPlace.hidden, again.hidden] = [true, false];
    showResults(page);
    test.panel.closest("[data-inspector]")?.focus({ preventScroll: true });
    follow(id);
  }

  // An answer, a decision or Cancel is sent from here, since leaving the page would lose the unsaved draft.
  async function act(form, submitter) {
    const page = await post(form.getAttribute("action"), new FormData(form, submitter));
    say(page.getElementById(runId) ? "" : errorsIn(page) || UNREACHED);
    refresh();
  }

  async function onSubmit(event) {
    event.preventDefault();
    const form = event.target;
    if (form.method === "get") return showItem(`?${new URLSearchParams(new FormData(form))}`);
    if (isPosting) return;
    isPosting = true;
    await (formPlace.contains(form) ? start(form) : act(form, event.submitter)).finally(() => (isPosting = false));
  }

  function showItem(search) {
    query = search;
    refresh();
  }

  function onClick(event) {
    const link = event.target.closest("a[data-item]");
    if (!link) return;
    event.preventDefault();
    showItem(link.search);
  }

  const test = {
    panel: element("div", { "data-test": "" }, element("h2", {}, "Test run"), refusal, formPlace, summary, again, hint),
    details: element("div", { "data-test": "" }, details),
    results: null,
    // Whether the results are those of the definition as it is now.
    isCurrent: () => tested !== null && tested === JSON.stringify(definition()),
    isOpen: () => Boolean(summary.querySelector("[data-is-open]")),
    showOnly(key) {
      for (const section of details.querySelectorAll("[data-about]")) section.hidden = section.dataset.about !== key;
    },
    // Shows the form, with what was last typed. Each form that the server gives can start one run.
    async ask() {
      if (formPlace.firstChild) typed = new Map(labelled(formPlace.firstChild).map(([label, field]) => [label, field.value]));
      formPlace.replaceChildren();
      [schemaOfForm, again.hidden] = [schema(), true];
      const form = showForm(await post(url, [...new FormData(tokens), ["definition", JSON.stringify(definition())], ["unfilled", ""]]));
      if (!form) return;
      for (const [label, field] of labelled(form)) if (typed.has(label)) field.value = typed.get(label);
      form.querySelector("input:not([type=hidden]), textarea, select, button").focus();
    },
  };
  for (const part of [test.panel, test.details]) {
    part.addEventListener("submit", onSubmit);
    part.addEventListener("click", onClick);
  }
  // Saving reloads the page. The last test's outputs are still of use to the picker.
  if (runId) follow(runId);
  return test;
}
