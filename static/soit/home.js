// Refreshes the home page's metrics every few seconds, by fetching the page again.

const EVERY_MS = 3000;
const pulse = document.querySelector("[data-pulse]");
const { workspace } = document.querySelector("main").dataset;
let shown = "";

async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Soit-Refresh": "1" } });
  if (response.status >= 500) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // Reload if the session has ended, or another tab has switched workspaces.
  if (page.querySelector("main")?.dataset.workspace !== workspace) return location.reload();
  const fresh = page.getElementById("figures");
  if (fresh.innerHTML === shown) return;
  shown = fresh.innerHTML;
  const old = document.getElementById("figures");
  const focused = [...old.querySelectorAll("a")].indexOf(document.activeElement);
  const scrolled = old.querySelector(".scrolls")?.scrollLeft ?? 0;
  old.replaceWith(fresh);
  fresh.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
  fresh.querySelector(".scrolls")?.scrollTo(scrolled, 0);
}

for (let state = "Live", pause = EVERY_MS; ; ) {
  if (pulse.textContent !== state) pulse.textContent = state;
  await new Promise((resolve) => setTimeout(resolve, pause));
  if (document.hidden) continue;
  const started = performance.now();
  state = await refresh().then(() => "Live", () => "Out of date: the server does not answer");
  // Poll less often when the server is slow to answer.
  pause = Math.max(EVERY_MS, 10 * (performance.now() - started));
}
