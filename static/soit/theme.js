// Light or dark. The admin keeps its choice under the same key, so the two always agree.
{
  const KEY = "adminTheme";
  const root = document.documentElement;
  const chosen = localStorage.getItem(KEY);
  const followsSystem = chosen !== '"light"' && matchMedia("(prefers-color-scheme: dark)").matches;
  root.classList.toggle("dark", chosen === '"dark"' || followsSystem);

  document.addEventListener("click", (event) => {
    if (event.target.closest("[data-switch-theme]")) {
      localStorage.setItem(KEY, root.classList.toggle("dark") ? '"dark"' : '"light"');
    }
  });
}
