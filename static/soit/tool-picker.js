// Filters the list of tools as one types. A row that is hidden keeps its tick.

for (const picker of document.querySelectorAll("[data-picker]")) {
  const [search, kind, status] = ["[type=search]", "select", "[role=status]"].map((one) => picker.querySelector(one));
  const rows = [...picker.querySelectorAll("label")].map((label) => ({
    label,
    box: label.control,
    text: `${label.querySelector("b").textContent} ${label.querySelector("small").textContent}`.toLowerCase(),
  }));
  const kinds = {
    "": () => true,
    chosen: ({ box }) => box.checked,
    reads: ({ label }) => label.dataset.effect === "read",
    changes: ({ label }) => label.dataset.effect !== "read",
  };

  const count = () => {
    const shown = rows.filter(({ label }) => !label.hidden).length;
    const [chosen, all] = [rows.filter(kinds.chosen).length, rows.length].map((number) => number.toLocaleString("en"));
    const matching = shown === rows.length ? "" : ` ${shown ? shown.toLocaleString("en") : "None"} shown.`;
    status.textContent = `${chosen} of ${all} chosen.${matching}`;
  };

  const filter = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      row.label.hidden = !(kinds[kind.value](row) && words.every((word) => row.text.includes(word)));
    }
    count();
  };

  search.addEventListener("input", filter);
  // Enter would save the form.
  search.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  kind.addEventListener("change", filter);
  picker.querySelector(".picker-rows").addEventListener("change", count);
  picker.querySelector(".picker-bar").hidden = false;
  filter();
}
