// Makes every Copy button work, also one that is added later. A button copies the element whose id is in its
// `data-copies`, or else the element just before it.
{
  // The clipboard API needs HTTPS or a loopback address. The older command works anywhere.
  const copyByCommand = (text) => {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return copied;
  };

  const copy = async (text) => {
    try {
      await navigator.clipboard.writeText(text);
      return true;
    } catch {
      return copyByCommand(text);
    }
  };

  const labels = new WeakMap();
  document.addEventListener("click", async (event) => {
    const button = event.target.closest("[data-copies]");
    if (!button) return;
    event.preventDefault();
    const source = button.dataset.copies ? document.getElementById(button.dataset.copies) : button.previousElementSibling;
    const isField = source.matches("input, textarea");
    const copied = await copy(isField ? source.value : source.textContent);
    if (!copied && isField) source.select();
    else if (!copied) getSelection().selectAllChildren(source);
    if (!labels.has(button)) labels.set(button, button.textContent);
    button.setAttribute("aria-live", "polite");
    button.textContent = copied ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (button.textContent = labels.get(button)), 2000);
  });
}
