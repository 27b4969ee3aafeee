// Previews a schedule's next times while the fields that say when it runs are edited.

const preview = document.querySelector("[data-preview]");
if (preview) {
  const group = document.getElementById("id_repeats").closest("[data-group]");
  let latest = 0;
  const update = async () => {
    const asked = ++latest;
    // Not FormData, which leaves out the disabled fields of a reader who may not edit.
    const fields = [...group.querySelectorAll("select, input:not([type=checkbox]), input:checked")];
    const query = new URLSearchParams(fields.map((field) => [field.name, field.value]));
    const response = await fetch(`${preview.dataset.preview}?${query}`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (asked === latest && response.ok && !response.redirected) preview.replaceChildren(...page.body.children);
  };
  group.addEventListener("input", update);
  update();
}
