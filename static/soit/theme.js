// Switches between the light, dark and system colour schemes.
// Unfold, the admin's theme, reads the same localStorage key, so the console and the portal agree.
{
  const KEY = "adminTheme";
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const chosen = () => ["light", "dark"].find((theme) => localStorage.getItem(KEY) === `"${theme}"`) ?? "auto";

  const show = (theme = chosen()) => {
    root.classList.toggle("dark", theme === "dark" || (theme === "auto" && system.matches));
    for (const button of document.querySelectorAll("[data-theme]")) {
      button.setAttribute("aria-pressed", button.dataset.theme === theme);
    }
  };

  show();
  document.addEventListener("DOMContentLoaded", () => show());
  system.addEventListener("change", () => show());
  addEventListener("storage", () => show());
  // Unfold keeps its own copy of the choice in Alpine, and changes it on Ctrl+E. Follow that copy.
  document.addEventListener("alpine:initialized", () => Alpine.effect(() => show(Alpine.$data(root).adminTheme)));

  document.addEventListener("click", (event) => {
    const theme = event.target.closest("[data-theme]")?.dataset.theme;
    if (!theme) return;
    localStorage.setItem(KEY, `"${theme}"`);
    if (window.Alpine) Alpine.$data(root).adminTheme = theme;
    show();
  });
}
