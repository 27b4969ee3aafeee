"""Finds the keys, URLs and snippets that have no Copy button."""

import re

from selectolax.lexbor import LexborHTMLParser

_URL_OR_KEY = re.compile(r"(\w+ )?https?://[^\s…]+|soit_\w{20,}|\{\{[^}]*(url|link|endpoint)[ |][^}]*\}\}\S*")
_COMMAND = re.compile(r"(soit|curl) .*\S \S.*", re.DOTALL)


def without_copy(html, *, also=lambda element: False):
    """The HTML of each. `also` says which other elements need a button."""
    page = LexborHTMLParser(html)
    named = {button.attributes["data-copies"] for button in page.css("[data-copies]")} - {"", None}
    for written_by_a_model in page.css(".prose"):
        written_by_a_model.decompose()
    return [
        element.html[:200]
        for element in page.css("input[readonly], code, pre, dd, td, span.key")
        if (_is_for_copying(element) or also(element))
        and element.attributes.get("id") not in named
        and not _has_button(element)
    ]


def _is_for_copying(element):
    if element.tag == "input" or "key" in (element.attributes.get("class") or "").split():
        return True
    text = element.text(deep=False).strip()
    return bool(_URL_OR_KEY.fullmatch(text) or (element.tag in ("code", "pre") and _COMMAND.fullmatch(text)))


def _has_button(element):
    following = element.next
    while following is not None and following.tag == "-text":
        following = following.next
    return following is not None and "data-copies" in following.attributes
