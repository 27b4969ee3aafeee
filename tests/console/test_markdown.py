import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from apps.console import highlighting, markdown
from apps.console.templatetags.soit import prose
from apps.core.bounded import evaluators
from apps.core.http import request_context
from tests.support.openai import delta, ending, says, streams, tool_call, whole

INLINE = {"a", "em", "strong", "s", "code", "br"}
BLOCKS = {"p", "h3", "h4", "h5", "h6", "ul", "ol", "li", "pre", "blockquote", "hr"}
TABLES = {"div", "table", "thead", "tbody", "tr", "th", "td"}
COPY = '<button type="button" class="button copy" data-copies="" aria-label="Copy the code">Copy</button>'
HOSTILE = [
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    '<div style="background: url(//example.com/x)">',
    '<meta http-equiv="refresh" content="0; url=//example.com">',
    "<table><!-- comment -->",
    "[x](javascript:alert(1))",
    "[x](JaVaScRiPt:alert(1))",
    "[x](&#106;avascript:alert(1))",
    "[x](<java\tscript:alert(1)>)",
    "<javascript:alert(1)>",
    "[x](data:text/html,hello)",
    "[x](file:///notes.txt)",
    "[x](//example.com)",
    "[x](/accounts/logout/)",
    "[x](http:/accounts/logout/)",
    "![x](data:image/png;base64,AAAA)",
    "![x](/static/soit/icon.svg)",
    "![x][1]\n\n[1]: https://example.com/x.png",
]
PIECES = [
    *HOSTILE,
    *(
        "![",
        "[",
        "](",
        ")",
        "]",
        "<",
        ">",
        '"',
        "'",
        "`",
        "```",
        "*",
        "~~",
        "\\",
        "&quot;",
        "|",
        ":-:",
        "-",
        "#",
    ),
    "\n```html\n",
    *("\n", "\n\n", " ", "1. ", "> ", "x", "https://example.com/", "mailto:a@example.com", " onclick=x "),
]


def body_of(text):
    return LexborHTMLParser(f"<body>{markdown.render(text)}").body


def links(text):
    return [(link.text(), link.attributes.get("href")) for link in body_of(text).css("a")]


def test_lists_code_tables_and_emphasis_are_rendered():
    body = body_of(
        "# Orders\n\n**Two** are\n`late`:\n\n3. a\n4. ~~b~~\n\n"
        "```html\n<b>x</b>\n```\n\n| Id | Sum |\n|--|--:|\n| 7 | 9 |"
    )

    found = ("h3", "strong", "br + code", "ol[start='3'] s", "pre code", ".scrolls td.to-right")
    assert [body.css_first(one).text() for one in found] == ["Orders", "Two", "late", "b", "<b>x</b>", "9"]


@pytest.mark.parametrize("text", HOSTILE)
def test_markup_and_other_kinds_of_address_stay_text(text):
    body = body_of(text)

    assert {node.tag for node in body.css("*")} == {"body", "p"}
    assert body.text().split() == text.replace("&#106;", "j").split()


@pytest.mark.parametrize(
    "address", ["http://example.com/a?b=1&c=2", "HTTPS://example.com", "mailto:a@example.com"]
)
def test_a_link_says_where_it_leads_and_tells_its_target_nothing(address):
    [link] = body_of(f'[Your bank]({address} "https://bank.example.com")').css("a")

    assert link.attributes == {
        "href": address,
        "title": address,
        "target": "_blank",
        "rel": "noopener noreferrer",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("![A <b>chart](https://example.com/c.png)", [("Image: A <b>chart", "https://example.com/c.png")]),
        (
            "![](https://example.com/c.png)",
            [("Image: https://example.com/c.png", "https://example.com/c.png")],
        ),
        ("[![A](https://example.com/c.png)](https://example.com/)", [("Image: A", "https://example.com/")]),
        ("[](https://example.com/)", [("https://example.com/", "https://example.com/")]),
        ("![A]()", []),
    ],
)
def test_an_image_becomes_a_link_and_no_link_is_unseen(text, expected):
    assert links(text) == expected


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_text_makes_an_element_that_loads_or_runs(text):
    for node in body_of(text).css("body *"):
        if node.html == COPY or re.fullmatch(r'<span class="tok-\w+">[^<]*</span>', node.html):
            continue
        assert node.tag in INLINE | BLOCKS | TABLES
        assert node.attributes.keys() <= {"href", "title", "target", "rel", "class", "tabindex", "start"}
        assert re.match("https?://|mailto:", node.attributes.get("href", "mailto:"), re.IGNORECASE)


@pytest.mark.parametrize(
    "text",
    [
        "*a* " * 20_000,
        "![" * 20_000,
        "> " * 17 + "a\n" * 20_000,
        ("|a" * 250 + "\n" + "|-" * 250 + "\n" + "x\n" * 250 + "\n") * 7,
        "> " * 30 + "deep",
        "- " * 30 + "deep",
    ],
    ids=["long", "brackets", "lines", "cells", "quotes", "lists"],
)
def test_what_is_too_long_or_too_deep_is_shown_whole_as_text(text):
    began = time.process_time()

    assert body_of(f"{text}<b>").css_first("p.verbatim").text() == f"{text}<b>"
    assert time.process_time() - began < 2


def test_code_is_highlighted_in_a_known_language_and_always_keeps_its_text():
    code = '\n\tdef f(): return "<b>"  # é\n'
    body = body_of(f"```Python title\n{code}\n```\n```nonsense\ndef f\n```\n\n    def g")

    assert [node.text() for node in body.css(".code-block pre:has(+ [data-copies])")] == [
        code,
        "def f",
        "def g",
    ]
    assert [(node.attributes["class"], node.text()) for node in body.css("span")] == [
        ("tok-keyword", "def"),
        ("tok-name", "f"),
        ("tok-keyword", "return"),
        ("tok-string", '"<b>"'),
        ("tok-comment", "# é"),
    ]


def test_code_that_makes_a_lexer_backtrack_stays_plain_and_is_tried_once(monkeypatch):
    jobs, run = [], evaluators.run
    monkeypatch.setattr(evaluators, "run", lambda job, seconds: jobs.append(job) or run(job, seconds))
    monkeypatch.setattr(highlighting, "SECONDS_FOR_A_PAGE", 0.5)
    code = "int x;\n" + "a<" * 24_000

    with request_context.setting(request_context.request_id, "one page"):
        bodies = [body_of(f"```java\n{one}\n```") for one in (code, f"{code}b")]
    bodies.append(body_of(f"```java\n{code}\n```"))

    assert [body.css("span") for body in bodies] == [[], [], []]
    assert (bodies[0].css_first("code").text(), len(jobs)) == (code, 1)


def test_chat_renders_the_agents_words_and_not_the_persons(api, model):
    model.will(
        streams(delta(content="*Looking*"), tool_call("lookup", {"order": "7"}), *ending("tool_calls")),
        says("**Late**. See <https://example.com/?token=abcdefghij>"),
    )
    run = api.run("Is **7** late?")

    page = LexborHTMLParser(api.pages.get(f"/console/chat/support/?thread={run['thread_id']}").text)

    assert [node.text() for node in page.css(".said em, .said strong")] == ["Looking", "Late"]
    assert page.css_first(".by-person").text() == "Is **7** late?"
    assert "abcdefghij" not in page.html
    assert "**Late**" in api.pages.get(f"/console/runs/{run['id']}/").text


def test_a_conversation_of_an_outside_program_renders_its_answers_too(api, model):
    model.will(whole("**Late** ![map](https://example.com/map.png)"))
    asked = {"model": "fast", "messages": [{"role": "user", "content": "Hi"}]}
    api.with_key("run").post(f"{api.url}/v1/chat/completions", asked, headers={"X-Soit-Thread": "t"})

    page = api.pages.get(f"/console/conversations/{api.all('/conversations')[0]['id']}/").text

    assert [node.text() for node in LexborHTMLParser(page).css(".prose *:not(p)")] == ["Late", "Image: map"]


def test_json_and_nested_images_are_shown_as_they_are():
    for text in (r'{"path": "C:\\x", "sum": "2*3*4"}', "![" * 18 + "*_" * 20_000 + "](http://a)" * 18):
        assert LexborHTMLParser(prose(text)).text() == text
