"""Chromium, which can resolve no name and so reaches only loopback."""

from contextlib import contextmanager

from playwright.sync_api import Error, expect, sync_playwright

from tests.support import programs

#: The first is the same engine without a browser's windows, and takes much less CPU time.
_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
]
_OVERTAKEN = ("interrupted by another navigation", "net::ERR_ABORTED", "Not attached to an active page")

expect.set_options(timeout=20_000)


@contextmanager
def signed_in_page(url, email, password, **options):
    """Fails if any script on any page raised, or the content security policy blocked anything."""
    program, errors = programs.find(*_PROGRAMS), []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser,
    ):
        page = browser.new_page(base_url=url, **options)
        page.goto, page.reload = _insisting(page.goto), _insisting(page.reload)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield sign_in(page, email, password)
    assert errors == []


def _insisting(navigate):
    """Playwright gives up when the page of an earlier click arrives first. A person tries again."""

    def insist(*args, **options):
        try:
            return navigate(*args, **options)
        except Error as error:
            if not any(sign in error.message for sign in _OVERTAKEN):
                raise
            return navigate(*args, **options)

    return insist


def sign_in(page, email, password):
    page.goto("/")
    page.get_by_label("Email").fill(email)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url("**/console/")
    return page


def open_from_menu(page, title):
    """Opens the admin's page with this title, as a person does: its area first, and then the page."""
    menu = page.get_by_role("navigation", name="Admin")
    area = menu.locator("details", has=page.get_by_role("link", name=title, exact=True, include_hidden=True))
    if area.get_attribute("open") is None:
        area.locator("summary").click()
    menu.get_by_role("link", name=title, exact=True).click()


def fill(page, values):
    """Sets the field with each label: types into it, or picks from it."""
    for label, value in values.items():
        field = unfolded(page.get_by_label(label, exact=True).first)
        if field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(value)


def unfolded(field):
    """Opens "More settings" if the field is folded under it, and returns the field."""
    field.wait_for(state="attached")
    if (summary := field.locator("xpath=ancestor::details[not(@open)]/summary")).count():
        summary.first.click()
    return field
