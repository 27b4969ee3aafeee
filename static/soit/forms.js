// Shows or hides conditional fields, and adds a blank row to tables of inputs.
// Forms still work without this script.
{
  const showWhatApplies = () => {
    for (const field of document.querySelectorAll("[data-shown-when]")) {
      const [name, ...values] = field.dataset.shownWhen.split(" ");
      const decider = field.closest("form").elements[name];
      // For radio buttons, `elements[name]` is a list and has no `closest`.
      const input = decider instanceof RadioNodeList ? decider[0] : decider;
      field.hidden = input.closest(".field").hidden || !values.includes(decider.value);
    }
    for (const group of document.querySelectorAll("[data-group]")) {
      group.hidden = group.querySelector(".field:not([hidden])") === null;
    }
  };
  document.addEventListener("DOMContentLoaded", showWhatApplies);
  document.addEventListener("change", showWhatApplies);

  // The browser cannot point out an invalid field that is folded away or hidden, and would refuse in silence.
  const reveal = ({ target }) => {
    for (let around = target.parentElement; around; around = around.parentElement) {
      if (around.matches("details")) around.open = true;
      if (around.matches("[data-shown-when], [data-group]")) around.hidden = false;
    }
  };
  document.addEventListener("invalid", reveal, true);

  document.addEventListener("input", (event) => {
    const row = event.target.closest("[data-rows] tbody tr:last-child");
    if (!row) return;
    const blank = row.cloneNode(true);
    for (const input of blank.querySelectorAll("input")) input.value = "";
    row.after(blank);
  });
}
