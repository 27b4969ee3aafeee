"""Looks at a page in both themes and at both widths, and notes what is wrong with it."""

import os
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlsplit

from django.urls import Resolver404, resolve

from tests.support import programs, sweeps
from tests.support.copy_buttons import without_copy

SIZES = {"wide": {"width": 1280, "height": 800}, "narrow": {"width": 375, "height": 700}}
LOOKS = [("light", "wide"), ("dark", "wide"), ("dark", "narrow"), ("light", "narrow")]

# Sections are opened first, since axe-core skips what is folded away.
_AXE = """async (exclude) => {
  const folded = [...document.querySelectorAll("main details:not([open], .drop)")];
  for (const section of folded) section.open = true;
  if (folded.length) await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  const beyond = document.documentElement.scrollWidth - document.documentElement.clientWidth;
  const { violations } = await axe.run({ exclude }, { preload: false, resultTypes: ["violations"] });
  for (const section of folded) section.open = false;
  const faults = violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.slice(0, 3).map(({ html }) => `${id}: ${html.slice(0, 140)}`));
  return beyond > 0 ? [...faults, "It is wider than the window."] : faults;
}"""
_LINKS = "[...document.links].filter((a) => a.origin === origin).map((a) => a.pathname + a.search)"
_SETTLE = """async () => {
  await document.fonts.ready;
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  for (const one of document.getAnimations()) if (one instanceof CSSTransition) one.finish();
  return document.documentElement.classList.contains("dark");
}"""


def route_of(url):
    try:
        return resolve(urlsplit(url).path).route
    except Resolver404:
        return None


class Inspector:
    """With SCREENSHOTS set to a folder, it saves there all that it sees."""

    def __init__(self, page, label):
        self.page, self.label = page, label
        #: Each fault, with where it was seen.
        self.faults = defaultdict(list)
        #: Those that answered with their own page, and every link on them.
        self.routes, self.links = set(), set()
        self._origin, self._seen = urlsplit(page.url).netloc, set()
        if not (axe := programs.node_packages() / "axe-core" / "axe.min.js").exists():
            programs.unavailable("axe-core is not installed. Run `make mcp-programs`.")
        page.add_init_script(path=axe)
        page.on("console", self._on_console)
        page.on("request", self._on_request)

    def visit(self, path, status=200, looks=None):
        if path in self._seen:
            return
        self._seen.add(path)
        response = self.page.goto(path)
        if response.status != status:
            self._note(f"It answers {response.status}.")
        elif status == 200:
            self.routes.add(route_of(self.page.url))
        self.look(looks=looks)

    def expect_error_at(self, path):
        """Allows an error's status for a page that is reached by a click."""
        self._seen.add(path.partition("#")[0])

    def look(self, state="", looks=None):
        """At the page as it is now. `state` tells it from the page as it loads."""
        for theme, size in looks or sweeps.one_or_all(LOOKS, f"{route_of(self.page.url)} {state}"):
            self.page.emulate_media(color_scheme=theme)
            self.page.set_viewport_size(SIZES[size])
            if self.page.evaluate(_SETTLE) != (theme == "dark"):
                self._note("It does not follow the system's theme.")
            if folder := os.environ.get("SCREENSHOTS"):
                name = re.sub(r"\W+", "-", f"{self.label} {self._place()} {state}").strip("-")[:150]
                self.page.screenshot(
                    path=Path(folder) / f"{name}.{theme}.{size}.png", full_page=not state.endswith("open")
                )
            # The menu is the same on each page, and is most of axe-core's work.
            for fault in self.page.evaluate(_AXE, [] if state else [".side"]):
                self._note(fault, f"{state} {theme} {size}")
        for element in without_copy(self.page.content()):
            self._note(f"It has no Copy button: {element}", state)
        self.links.update(self.page.evaluate(_LINKS))

    def _place(self):
        return self.page.url.partition(self._origin)[2]

    def _note(self, fault, detail=""):
        self.faults[fault].append(f"{self._place()} {detail}".strip())

    def _on_console(self, line):
        # Chromium reports an error page's own status, which `visit` judges.
        is_own_status = line.text.startswith("Failed to load resource") and line.location["url"].partition(
            "#"
        )[0].endswith(tuple(self._seen))
        if line.type == "error" and not is_own_status:
            self._note(f"The browser's console says: {line.text}")

    def _on_request(self, request):
        if (asked := urlsplit(request.url)).scheme != "data" and asked.netloc != self._origin:
            self._note(f"It requests {request.url}")
