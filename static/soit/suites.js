// Polls a report's or a release's page for as long as it has a [data-changing] element.

async function refresh() {
  const old = document.querySelector("[data-changing]");
  if (!old) return;
  try {
    const response = await fetch(location.href, { headers: { "X-Soit-Refresh": "1" } });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById(old.id);
    if (!fresh) return;
    for (const { id } of old.querySelectorAll("details[open]")) fresh.querySelector(`#${id}`)?.setAttribute("open", "");
    const focused = document.activeElement;
    // Keep the existing inputs, so that what the user has typed is not lost.
    for (const field of old.querySelectorAll("input[id]")) fresh.querySelector(`#${field.id}`)?.replaceWith(field);
    old.replaceWith(fresh);
    focused?.focus({ preventScroll: true });
  } catch {
    // The server is unreachable. The next poll tries again.
  }
  setTimeout(refresh, 1000);
}

setTimeout(refresh, 500);
