// Previews a schedule's next times while its cron expression or time zone is edited.

const preview = document.querySelector("[data-preview]");
if (preview) {
  const fields = [document.getElementById("id_cron"), document.getElementById("id_timezone")];
  let latest = 0;
  const update = async () => {
    const asked = ++latest;
    const query = new URLSearchParams(fields.map((field) => [field.name, field.value]));
    const response = await fetch(`${preview.dataset.preview}?${query}`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (asked === latest && response.ok && !response.redirected) preview.replaceChildren(...page.body.children);
  };
  for (const field of fields) field.addEventListener("input", update);
  update();
}
