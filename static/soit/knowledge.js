// Uploads files one at a time with a progress bar, and polls the list of documents while any is being ingested.

import { element } from "./elements.js";
import { fetchPage, update } from "./refresh.js";

const form = document.querySelector("[data-upload]");
let timer;

async function refresh() {
  clearTimeout(timer);
  try {
    const fresh = (await fetchPage(location.href)).getElementById("documents");
    if (!fresh) return;
    update(document.getElementById("documents"), fresh);
  } catch {
    // The server is unreachable. The next poll tries again.
  }
  watch();
}

function watch() {
  clearTimeout(timer);
  if (document.querySelector("[data-changing]")) timer = setTimeout(refresh, 1000);
}

// Uploads one file. Resolves to [tone, message] for an error or a warning, and otherwise to null.
function send(file, bar) {
  const most = Number(form.dataset.mostBytes);
  if (file.size > most) return Promise.resolve(["error", `It is over ${most / 2 ** 20} MiB. Split it.`]);
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("POST", form.dataset.upload);
    request.responseType = "json";
    request.setRequestHeader("X-CSRFToken", form.elements.csrfmiddlewaretoken.value);
    request.setRequestHeader("X-Workspace", form.elements.workspace_id.value);
    request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / total);
    request.onloadend = () => {
      if (request.status !== 202) resolve(["error", request.response?.message ?? "It did not arrive. Try again."]);
      else resolve(request.response.unchanged ? ["warning", "It is here already, so nothing has changed."] : null);
    };
    const body = new FormData();
    body.append("file", file);
    request.send(body);
  });
}

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const files = [...form.elements.file.files];
  const [place, button] = [document.querySelector("[data-uploads]"), form.querySelector("button")];
  place.replaceChildren();
  button.disabled = true;
  for (const [index, file] of files.entries()) {
    const bar = element("progress", { value: 0 });
    const line = place.appendChild(element("p", {}, bar, ` ${index + 1} of ${files.length}: ${file.name}`));
    const [tone, words] = (await send(file, bar)) ?? [];
    line.replaceWith(...(tone ? [element("p", { className: `notice ${tone}` }, `${file.name}: ${words}`)] : []));
    // Not awaited, since it rests while the tab is hidden, and the uploads must go on.
    if (!document.querySelector("[data-changing]")) refresh();
  }
  button.disabled = false;
  form.reset();
  await refresh();
});

watch();
