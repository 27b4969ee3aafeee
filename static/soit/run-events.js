// Reads a run's events until it ends.
// A browser has six connections to a server for all of its tabs, and an open stream takes one. So a hidden tab
// holds none, and only a few visible ones keep theirs. The others connect briefly, every few seconds.

import { pause, untilVisible } from "./refresh.js";

const HELD_STREAMS = 3;
const BRIEF_MS = 1000;
const headers = { "X-Workspace": document.querySelector("main").dataset.workspace };

export async function readEvents(runId, onEvent) {
  let last = 0;
  let isOver = false;

  async function read(mayHold) {
    if (document.hidden) return;
    const connection = new AbortController();
    const { signal } = connection;
    document.addEventListener("visibilitychange", () => document.hidden && connection.abort(), { signal });
    try {
      const response = await fetch(`/api/v1/runs/${runId}/stream?last_event_id=${last}`, { headers, signal });
      isOver = response.status >= 400 && response.status < 500;
      if (!response.ok) return;
      if (!mayHold) setTimeout(() => connection.abort(), BRIEF_MS);
      for await (const event of eventsIn(response)) {
        last = event.id ?? last;
        onEvent(event);
        isOver = /^run\.(succeeded|failed|canceled|expired)$/.test(event.type);
        if (isOver) return;
      }
    } catch {
      // The connection has ended. Reconnecting with `last_event_id` delivers the events that were missed.
    } finally {
      connection.abort();
    }
  }

  while (!isOver) {
    await untilVisible();
    const wasHeld = await withLock(read);
    if (!document.hidden) await pause(wasHeld ? 1000 : 3000);
  }
}

// Calls `read` with whether it got one of the locks that the tabs share, and returns that too.
async function withLock(read) {
  // A page that is served over plain HTTP has no locks, except on loopback.
  if (!navigator.locks) return read(true).then(() => true);
  for (let number = 0; number < HELD_STREAMS; number++) {
    const hold = (lock) => lock && read(true).then(() => true);
    if (await navigator.locks.request(`soit-stream-${number}`, { ifAvailable: true }, hold)) return true;
  }
  return read(false).then(() => false);
}

async function* eventsIn(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
  }
}
