"""Conditions that are put together from sentences."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.core.data.text import split_at_commas, with_commas
from apps.policy import conditions, sentences
from apps.policy.sentences import COMPARISONS, FORMS, Sentence, Unfinished
from tests.support.api import fields_in
from tests.support.doors import Doors
from tests.support.outside_agents import Chat
from tests.support.providers import Turn

TYPES = {"amount": "number", "order": "string"}
_TEXTS = st.text(st.sampled_from("ab7 ,.'\"\\{}()[]&|é/"), min_size=1, max_size=8).map(str.strip).filter(bool)
_NAMES = st.sampled_from(["order", "in", "file-path", "it's", "x"])
_BLANKS = {
    **dict.fromkeys(["value", "text", "tool", "group"], _TEXTS),
    **dict.fromkeys(["argument", "its_argument"], _NAMES),
    "comparison": st.sampled_from(list(COMPARISONS)),
    "number": st.sampled_from(["0", "-1", "12.50"]),
    "count": st.just("3"),
    "values": st.lists(_TEXTS, min_size=1, max_size=3).map(with_commas),
    "sources": st.sampled_from(list(sentences.SOURCES)),
    "if_given": st.sampled_from(["", "on"]),
}
SENTENCES = st.builds(Sentence, st.sampled_from([*FORMS, *["compare"] * 8]), st.fixed_dictionaries(_BLANKS))


def type_of(name):
    return TYPES.get(name, "")


def cel_of(kind="compare", **blanks):
    return sentences.condition_of([Sentence(kind, blanks)], "all", type_of)


@given(st.lists(SENTENCES, min_size=1, max_size=3), st.sampled_from(["all", "any"]))
def test_any_sentences_make_a_valid_condition_that_reads_back(given_sentences, join):
    source = sentences.condition_of(given_sentences, join, type_of)

    found, _ = sentences.sentences_in(source.replace("\n", "\r\n"), type_of)

    assert conditions.problem_with(source) is None
    assert [one.kind for one in found] == [one.kind for one in given_sentences]


@given(_TEXTS)
def test_typed_text_stays_text(text):
    source = cel_of(argument="order", comparison="is", value=text)

    assert [conditions.holds(source, {"args": {"order": one}}) for one in (text, f"{text}x")] == [True, False]
    assert split_at_commas(with_commas([text, text])) == [text, text]


@pytest.mark.parametrize(
    ("comparison", "blank", "matching", "other"),
    [
        ("more", {"number": "5"}, 5.5, 5),
        ("at_least", {"number": "5"}, 5, 4),
        ("less", {"number": "5.5"}, 5, 6),
        ("at_most", {"number": "5"}, 5, 6),
        ("is", {"value": "true"}, True, False),
        ("is_not", {"value": "7"}, 8, 7),
        ("among", {"values": 'a, "b, c"'}, "b, c", "b"),
        ("not_among", {"values": "1, 2"}, 3, 2),
        ("contains", {"text": "b"}, "abc", "ac"),
        ("lacks", {"text": "b"}, "ac", "abc"),
        ("starts", {"text": "a"}, "ab", "ba"),
        ("starts_not", {"text": "a"}, "ba", "ab"),
        ("ends", {"text": "a"}, "ba", "ab"),
        ("ends_not", {"text": "a"}, "ab", "ba"),
    ],
)
def test_a_comparison_means_what_it_says(comparison, blank, matching, other):
    plain, guarded = (
        cel_of(argument="x", comparison=comparison, if_given=one, **blank) for one in ("", "on")
    )

    assert [conditions.holds(plain, {"args": args}) for args in ({"x": matching}, {"x": other}, {})] == [
        True,
        False,
        None,
    ]
    assert conditions.holds(guarded, {"args": {}}) is False


@pytest.mark.parametrize(
    "source",
    [
        "args.amount > 100 && effect == 'read'",
        "args.order == 7",
        "args.amount > 1 // Why",
        "run.untrusted\n|| true",
    ],
)
def test_what_sentences_would_change_is_left_as_cel(source):
    assert sentences.sentences_in(source, type_of) is None


@pytest.mark.parametrize("number", ["", "$5", "1,500", "1e3", "007", "9" * 19, "\u0665"])
def test_a_number_must_be_plain(number):
    with pytest.raises(Unfinished, match="number"):
        cel_of(argument="amount", comparison="more", number=number)


def picked(kind, **blanks):
    return {
        "built": "yes",
        "sentence-0": kind,
        **{f"sentence-0-{name}": text for name, text in blanks.items()},
    }


@pytest.mark.parametrize(
    ("fields", "statuses"),
    [
        (picked("total", argument="amount", number="500"), [200, 200, 403]),
        (picked("count", count="1"), [200, 403, 403]),
        (picked("unread", tool="tool:http:lookup", its_argument="order", argument="order"), [200, 403, 403]),
        (picked("source", argument="order"), [403] * 3),
        (picked("outsider", group="finance"), [403] * 3),
        (picked("untrusted"), [200] * 3),
        (picked("writes"), [403] * 3),
        ({"built": "yes"}, [403] * 3),
    ],
    ids=lambda value: value.get("sentence-0", "always") if isinstance(value, dict) else "",
)
def test_the_form_saves_its_sentences_though_the_cel_on_the_page_is_behind(api, fields, statuses):
    form = fields_in(api.pages.get("/admin/policy/rule/add/").text)
    form |= {"name": "new", "tools": "tool:http:refund", "action": "deny", "when": "false", **fields}
    assert api.pages.http.post("/admin/policy/rule/add/", data=form).status_code == 302

    def call(tool, order):
        body = {"arguments": {"order": order, "amount": 200}}
        return api.send("POST", f"/tools/{tool}/invoke", body, headers={"X-Soit-Thread": "one"}).status_code

    assert [call("lookup", "7"), *(call("refund", order) for order in "789")] == [200, *statuses]


def test_an_unfinished_sentence_is_not_saved_and_not_lost(api):
    form = fields_in(api.pages.get("/admin/policy/rule/add/").text)
    form |= {"name": "new", "tools": "tool:http:refund", **picked("total", argument="amount")}

    page = api.pages.http.post("/admin/policy/rule/add/", data=form).text

    assert ("Fill in the number." in page, '"amount" selected' in page, api.all("/rules")) == (True, True, [])


def test_a_clients_tool_offers_the_arguments_of_its_recent_calls_and_is_tried_on_them(api):
    for size in (1, 9):
        api.post(
            "/tool-calls/authorize",
            {"tool": "deploy", "arguments": {"size": size, "<b>": "x", "token": "t0p"}},
        )
    fields = picked("compare", argument="size", comparison="more", number="5")

    tried = api.pages.post("/admin/policy/rule/try/", tool_patterns="deploy", action="deny", **fields).json()

    assert (tried["when"], "&lt;b&gt;" in tried["sentences"]) == ("args.size > 5", True)
    assert tried["trial"].index("Denied") < tried["trial"].index("Passes")
    by_hand = api.pages.post(
        "/admin/policy/rule/try/", tool_patterns="deploy", when="args.token == 1 || false"
    ).json()
    assert ("Start again" in by_hand["sentences"], "t0p" in by_hand["trial"]) == (True, False)


def test_a_negative_amount_makes_no_room_in_a_total(api, model):
    total = Sentence("total", {"argument": "amount", "number": "500"})
    when = sentences.condition_of([total], "all", lambda _: "number")
    api.apply(rules=[{"name": "total", "tools": ["refund"], "when": when, "action": "deny"}])
    model.will(Turn("", *(("refund", {"amount": amount}) for amount in (-5000, 5000))))

    with Doors(api.with_key("run")) as doors:
        assert Chat(doors).say("Refund.").calls == [("refund", {"amount": -5000})]
