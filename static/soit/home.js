// Refreshes the home page's metrics every few seconds, by fetching the page again.

import { fetchPage, pause, untilVisible, update } from "./refresh.js";

const EVERY_MS = 3000;
const pulse = document.querySelector("[data-pulse]");
const { workspace } = document.querySelector("main").dataset;
let shown = "";

async function refresh() {
  const page = await fetchPage(location.href);
  // Reload if the session has ended, or another tab has switched workspaces.
  if (page.querySelector("main")?.dataset.workspace !== workspace) return location.reload();
  const fresh = page.getElementById("figures");
  if (fresh.innerHTML === shown) return;
  shown = fresh.innerHTML;
  update(document.getElementById("figures"), fresh);
}

for (let state = "Live", delay = EVERY_MS; ; ) {
  if (pulse.textContent !== state) pulse.textContent = state;
  await pause(delay);
  await untilVisible();
  const started = performance.now();
  state = await refresh().then(() => "Live", () => "Out of date: the server does not answer");
  // Poll less often when the server is slow to answer.
  delay = Math.max(EVERY_MS, 10 * (performance.now() - started));
}
