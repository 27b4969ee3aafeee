import pytest
from django.template.loader import render_to_string

from apps.core.data.labelled import MOST_ROWS, label_for, labelled, on_one_line

LOOK_ALIKES = [
    *(7, "7", '"7"', 7.0, " 7", "7 ", "7\n", True, "true", "Yes", None, "None", "null", "", '""'),
    *(
        [],
        "[]",
        "Empty list",
        {},
        "a\tb",
        "a\\tb",
        "a\\tb\t",
        "a\tb\t",
        "ab",
        "a\u200bb",
        "a\ufe01b",
        "a\u3164b",
    ),
]


@pytest.mark.parametrize("write", [lambda value: labelled(value).text, on_one_line])
def test_no_two_values_read_the_same(write):
    written = list(map(write, LOOK_ALIKES))

    assert len(set(written)) == len(LOOK_ALIKES)
    assert all(text.isascii() and text == text.strip() for text in written)


def test_no_two_keys_read_the_same():
    keys = ["order_id", "orderId", "Order id", "order id", "order__id", "order_id ", "order_id\u200b", ""]

    assert len({label_for(key, None) for key in keys}) == len(keys)


def test_a_space_at_the_end_of_a_line_is_spelt_out():
    assert labelled("echo \\ \nrm a").text == '"echo \\\\\\u0020\nrm a"'


def test_values_are_neither_rounded_nor_reordered():
    shown = labelled({"z": 10**30 + 1, "a": 0.1 + 0.2, "note": "Two\nlines"})

    assert [(one.label, one.text) for one in shown.parts] == [
        ("Z", "1000000000000000000000000000001"),
        ("A", "0.30000000000000004"),
        ("Note", "Two\nlines"),
    ]


def test_labels_come_from_the_schema_and_a_title_never_hides_the_key():
    line = {"properties": {"sku": {"title": "Product", "description": "As in the\ncatalogue."}}}
    lines = {"title": "Lines", "anyOf": [{"items": {"$ref": "#/$defs/Line"}}, {"type": "null"}]}

    [shown] = labelled(
        {"lines": [{"sku": "A"}]}, {"properties": {"lines": lines}, "$defs": {"Line": line}}
    ).parts

    [sku] = shown.parts[0].parts
    assert (shown.label, shown.exact_key) == ("Lines", "")
    assert (sku.label, sku.exact_key, sku.description) == ("Product", "sku", "As in the catalogue.")


@pytest.mark.parametrize(
    "schema", [True, "", {"properties": []}, {"properties": {"a": {"title": 1, "$ref": "#/properties/a"}}}]
)
def test_a_malformed_schema_only_gives_no_labels(schema):
    assert label_for("a", schema) == "A"


def test_a_title_that_is_another_arguments_name_is_not_used():
    schema = {"properties": {"from": {"title": "To:"}, "to": {"title": "From"}}}

    assert [one.label for one in labelled({"from": "a", "to": "b"}, schema).parts] == ["From", "To"]
    assert label_for("from", schema) == "From"


def test_a_large_value_is_given_whole_as_json():
    [shown] = labelled({"ids": list(range(MOST_ROWS + 1))}).parts

    assert (shown.kind, shown.text.split()[-2]) == ("json", str(MOST_ROWS))


def test_a_page_escapes_markup_and_redacts_unless_told_not_to():
    arguments = {"<i>": ["<b>"], "password": "hunter22", "items": {"parts": False}}

    page = render_to_string("arguments.html", {"arguments": arguments})

    assert not any(text in page for text in ("<i>", "<b>", "hunter22"))
    assert all(text in page for text in ("&lt;i&gt;", "&lt;b&gt;", "Parts", ">No<"))
    assert "hunter22" in render_to_string("arguments.html", {"arguments": arguments, "unredacted": True})
