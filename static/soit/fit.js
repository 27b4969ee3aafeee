// Labels table cells with their headings, so that CSS can stack them on a phone.
// Also makes overflowing boxes focusable, so that a keyboard can scroll them.
{
  const label = (table) => {
    const headings = [...table.tHead.rows[0].cells].map((cell) => (cell.querySelector(".unseen") ? "" : cell.textContent.trim()));
    for (const row of table.querySelectorAll(":scope > :is(tbody, tfoot) > tr")) {
      if (row.cells.length === headings.length) headings.forEach((text, at) => (row.cells[at].dataset.label = text));
    }
    table.classList.toggle("stacks", headings.length > 2);
  };

  const sizes = new ResizeObserver((entries) => {
    for (const { target } of entries) {
      if (target.scrollWidth > target.clientWidth || target.scrollHeight > target.clientHeight) target.tabIndex = 0;
    }
  });

  const fit = () => {
    for (const table of document.querySelectorAll("table.list:not(.prose *):has(> thead)")) label(table);
    sizes.disconnect();
    for (const box of document.querySelectorAll(".scrolls, .tall, pre")) sizes.observe(box);
  };

  document.addEventListener("DOMContentLoaded", () => {
    fit();
    // Run again when a live page replaces elements, but not for streamed text, which adds only text nodes.
    new MutationObserver((changes) => {
      if (changes.some(({ addedNodes }) => [...addedNodes].some((node) => node instanceof Element))) fit();
    }).observe(document.body, { childList: true, subtree: true });
  });
}
