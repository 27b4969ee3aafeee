// Keeps each [data-live] run current, by fetching its HTML again on every ledger event.
// A model's streamed text is the exception: this script inserts it, as plain text.

import { fetchPage, pause, update } from "./refresh.js";
import { readEvents } from "./run-events.js";

const composer = document.querySelector("[data-composer]");

// The agent editor's chat scrolls by itself.
const panel = document.querySelector("[data-scrolls]");

// Otherwise measure to the end of the chat, not of the page: on a phone, the list of chats is below it.
const leftToScroll = () =>
  panel
    ? panel.scrollHeight - panel.scrollTop - panel.clientHeight
    : composer.parentElement.getBoundingClientRect().bottom - innerHeight;
const scrollToTheEnd = () => (panel ?? window).scrollBy(0, Math.max(0, leftToScroll()));

function keepingToTheEnd(change) {
  const wasAtEnd = composer && leftToScroll() <= 80;
  change();
  if (wasAtEnd) scrollToTheEnd();
}

function updateComposer() {
  if (composer) composer.querySelector(".primary").disabled = document.querySelector("[data-live]") !== null;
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
    const fresh = (await fetchPage(source)).getElementById(runId);
    if (!fresh) return;
    keepingToTheEnd(() => {
      update(document.getElementById(runId), fresh);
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

  await readEvents(runId, (event) => {
    if (event.type === "text.delta") {
      texts.set(event.step_id, (event.offset ? texts.get(event.step_id) : "") + event.text);
      keepingToTheEnd(writeTexts);
    } else {
      refresh();
    }
  });
}

for (const element of document.querySelectorAll("[data-live]")) follow(element.dataset);

if (composer) {
  updateComposer();
  if (document.querySelector(".exchange")) scrollToTheEnd();
  composer.querySelector("textarea").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.querySelector(".primary").click();
  });
}
