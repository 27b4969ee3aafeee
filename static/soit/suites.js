// Polls a report's or a release's page for as long as it has a [data-changing] element.

import { fetchPage, update } from "./refresh.js";

async function refresh() {
  const old = document.querySelector("[data-changing]");
  if (!old) return;
  try {
    const fresh = (await fetchPage(location.href)).getElementById(old.id);
    if (!fresh) return;
    update(old, fresh);
  } catch {
    // The server is unreachable. The next poll tries again.
  }
  setTimeout(refresh, 1000);
}

setTimeout(refresh, 500);
