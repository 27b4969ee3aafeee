// Keeps each [data-live] run current, by fetching its HTML again on every ledger event.
// A model's streamed text is the exception: this script inserts it, as plain text.

const headers = { "X-Workspace": document.querySelector("main").dataset.workspace };
const composer = document.querySelector("[data-composer]");
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function* events(runId) {
  let last = 0;
  for (;; await pause(1000)) {
    try {
      const response = await fetch(`/api/v1/runs/${runId}/stream?last_event_id=${last}`, { headers });
      if (response.status >= 400 && response.status < 500) return;
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let unfinished = "";
      for (let chunk; !(chunk = await reader.read()).done; ) {
        const lines = (unfinished + chunk.value).split("\n");
        unfinished = lines.pop();
        for (const line of lines.filter((line) => line.startsWith("data: "))) {
          const event = JSON.parse(line.slice("data: ".length));
          last = event.id ?? last;
          yield event;
          if (/^run\.(succeeded|failed|canceled|expired)$/.test(event.type)) return;
        }
      }
    } catch {
      // The connection failed. Reconnecting with `last_event_id` delivers the events that were missed.
    }
  }
}

// Measure to the end of the chat, not of the page: on a phone, the list of chats is below it.
const leftToScroll = () => composer.parentElement.getBoundingClientRect().bottom - innerHeight;
const scrollToTheEnd = () => scrollBy(0, Math.max(0, leftToScroll()));

function keepingToTheEnd(change) {
  const wasAtEnd = composer && leftToScroll() <= 80;
  change();
  if (wasAtEnd) scrollToTheEnd();
}

function updateComposer() {
  if (composer) composer.querySelector("button").disabled = document.querySelector("[data-live]") !== null;
}

async function follow({ live: runId, source }) {
  const texts = new Map();
  let isStale = false;
  let isRendering = false;

  const writeTexts = () => {
    for (const place of document.querySelectorAll("[data-text-of]")) {
      place.textContent = texts.get(place.dataset.textOf) ?? "";
    }
  };

  const render = async () => {
    const html = await (await fetch(source)).text();
    const fresh = new DOMParser().parseFromString(html, "text/html").getElementById(runId);
    const old = document.getElementById(runId);
    if (!fresh) return;
    for (const { id } of old.querySelectorAll("details[open]")) fresh.querySelector(`#${id}`)?.setAttribute("open", "");
    keepingToTheEnd(() => {
      const focused = document.activeElement;
      // Keep the existing forms, so that what the user has typed is not lost.
      for (const form of old.querySelectorAll("form.asking")) fresh.querySelector(`#${form.id}`)?.replaceWith(form);
      old.replaceWith(fresh);
      focused?.focus({ preventScroll: true });
      writeTexts();
    });
    updateComposer();
  };

  const refresh = async () => {
    isStale = true;
    if (isRendering) return;
    isRendering = true;
    while (isStale) {
      isStale = false;
      await render().catch(() => pause(1000).then(() => (isStale = true)));
    }
    isRendering = false;
  };

  for await (const event of events(runId)) {
    if (event.type === "text.delta") {
      texts.set(event.step_id, (event.offset ? texts.get(event.step_id) : "") + event.text);
      keepingToTheEnd(writeTexts);
    } else {
      refresh();
    }
  }
}

for (const element of document.querySelectorAll("[data-live]")) follow(element.dataset);

if (composer) {
  updateComposer();
  if (document.querySelector(".exchange")) scrollToTheEnd();
  composer.elements.message.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.querySelector("button").click();
  });
}
