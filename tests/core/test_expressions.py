import pytest

from apps.core.data.expressions import check, render
from apps.core.errors import Invalid

ARGS = {"n": 2, "text": "{{ args.n }}", "big": {"z": 1, "a": 2}, "nul": "a\x00b", "list": [1, 2]}


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ args.n }}", 2),
        ("{{args.n + 1}} of {{ args.list }}", "3 of [1,2]"),
        ("{{ args.text }}", "{{ args.n }}"),
        ("<{{ args.text + '' }}>", "<{{ args.n }}>"),
        ("{{ {'a': {'b': args.n}} }}", {"a": {"b": 2}}),
        ("{{ '}}' + \"{{\" }}", "}}{{"),
        (["{{ args.?n }}", "{{ args['a-b'] }}", "{{ args['big'].z }}"], [2, 1]),
        (["{{ args.list[?0] }}", "{{ args.list[?9] }}"], [1]),
        ("{{ {?'id': args.?n, ?'no': args.?absent, 'raw': b'a'} }}", {"id": 2, "raw": "YQ=="}),
        ("{{ args.list.map(x, x * 2) }}", [2, 4]),
        ("{{ args.nul + '!' }}", "a\ufffdb!"),
        ("{{ args.?absent.orValue('x').upperAscii() }}", "X"),
        (
            {"kept": None, "gone": "{{ args.absent }}", "list": ["{{ args.absent }}", 1]},
            {"kept": None, "list": [1]},
        ),
    ],
)
def test_a_template_is_rendered_once_and_keeps_types(template, value):
    check(template, ("args",))

    assert render(template, {"args": ARGS}) == value


@pytest.mark.parametrize(
    "template", ["{{ args.n", "{{ 1 + }}", "{{ secrets.key }}", "{{ }}", "{{ __import__('os') }}"]
)
def test_a_bad_template_is_refused_with_its_place(template):
    with pytest.raises(Invalid, match=r"^a\[0\]: "):
        check({"a": [template]}, ("args",))


@pytest.mark.parametrize(
    "template",
    [
        "x{{ args.absent }}",
        "{{ args.absent + 1 }}",
        "{{ int(args.text) }}",
        "{{ 1.0 / 0.0 }}",
        "{{ type(1) }}",
        "{{ {'id': args.?n} }}",
        "{{ args.list.map(x, {'k': [args.?absent]}) }}",
    ],
)
def test_a_template_that_fails_names_its_place_and_no_value(template):
    with pytest.raises(Invalid, match=r"^a: The template") as caught:
        render({"a": template}, {"args": ARGS})

    assert "args.n" not in caught.value.message
