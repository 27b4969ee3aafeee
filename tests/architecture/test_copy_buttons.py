"""Every key, URL and snippet has Copy. The sweep of the pages checks the same of what it sees."""

import re
from pathlib import Path

import pytest

from tests.support.copy_buttons import without_copy

TEMPLATES = Path(__file__).parents[2] / "templates"
BUTTON = '<button data-copies=""></button>'


def is_a_snippet(element):
    """What people, models and tools said goes through one of these filters, and is there to be read."""
    return element.tag == "pre" and not re.search(r"\|(shown|exactly)\b|value\.text", element.text())


def lacking_in(source):
    html = re.sub(r"{% copy_button[^%]*%}", BUTTON, source)
    html = re.sub(r"{{[^}]*\|copyable }}", "copyable", html)
    return without_copy(re.sub(r"{%.*?%}", "", html), also=is_a_snippet)


def test_no_template_has_a_key_a_url_or_a_snippet_without_copy():
    # Signed evidence is read offline, with no scripts.
    pages = [path for path in TEMPLATES.rglob("*.html") if path.parent.name != "evidence"]

    assert len(pages) > 100
    assert {path.name: found for path in pages if (found := lacking_in(path.read_text()))} == {}


@pytest.mark.parametrize(
    "element",
    [
        '<input value="{{ secret }}" readonly>',
        '<span class="key">{{ token }}</span>',
        "<code>{{ server.url }}</code>",
        "<code>https://example.com/v1</code>",
        "<code>soit verify BUNDLE.zip</code>",
        "<pre>{{ manifest }}</pre>",
    ],
)
def test_the_check_finds_each_kind(element):
    assert (len(lacking_in(element)), lacking_in(element + "{% copy_button %}")) == (1, [])
