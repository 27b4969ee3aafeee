// Closes drop-downs, and scrolls the menu to its current entry. Both still work without this script.
{
  const openDrops = () => document.querySelectorAll("details.drop[open]");

  document.addEventListener("click", (event) => {
    for (const drop of openDrops()) drop.open = drop.contains(event.target);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    for (const drop of openDrops()) {
      drop.open = false;
      drop.querySelector("summary").focus();
    }
  });

  const showCurrent = () => {
    const current = document.querySelector("#drawer nav [aria-current]");
    const menu = current?.closest("nav");
    if (menu && current.offsetTop + 2 * current.offsetHeight > menu.clientHeight) {
      menu.scrollTop = current.offsetTop - menu.clientHeight / 2;
    }
  };
  // Wait for load: Unfold, the admin's theme, hides the page until its scripts have run, so nothing has a size yet.
  addEventListener("load", () => {
    showCurrent();
    document.getElementById("drawer")?.addEventListener("toggle", showCurrent);
  });
  // A wide window has no Menu button, so a menu that was left open would cover the page for good.
  matchMedia("(width > 60rem)").addEventListener("change", ({ matches }) => {
    if (matches) document.getElementById("drawer")?.togglePopover(false);
  });
}
