import json
import subprocess
import sys

import pytest

from apps.core.data.expressions import check, evaluate, render
from apps.core.errors import Invalid
from apps.evals import expectations
from apps.policy import conditions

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


LETTERS = list("abcdefghij")
OBJECT = {letter: dict.fromkeys("zyxwv", 1) for letter in "jdagbiechf"}


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("args.map(k, k)", LETTERS),
        ("args.filter(k, k != 'a').map(k, k).join()", "bcdefghij"),
        ("args.map(k, k > 'c', k)", LETTERS[3:]),
        ("args.map(key, args[key].map(it, it).join())", ["vwxyz"] * 10),
        ("args.map(map, args[map])[0].map(cel, args.a.filter(k, k == cel)[0])", list("vwxyz")),
        ("{'q': 1, 'c': 2, 'x': args.?no, 'a': 4, 'm': 5}.map(k, k)", list("acmqx")),
        ("{30: 1, 4: 2, 100: 3, -1: 4}.map(k, k)", [-1, 4, 30, 100]),
        ("['z', 'a', 'm'].map(k, k) + (true ? args : {}).map(k, k)", [*"zam", *LETTERS]),
        ("false ? [] : args.?a.orValue({}) // it's (\n . map (k, k)", list("vwxyz")),
        ("['a' in args.map(k, k), !args.map(k, true)[0], -args.map(k, 1)[0]]", [True, False, -1]),
        ("{'in': args['a'].map(k, k)[0], 'no': {}.map(k, k)}", {"in": "v", "no": []}),
        (
            r"""['a.map(', r'\d', '\'', """ + '"""a".map(""", ' + "args.map(k, k)[0]]",
            ["a.map(", r"\d", "'", 'a".map(', "a"],
        ),
        ("args" + ".map(k, k)" * 20, LETTERS),
    ],
)
def test_an_objects_keys_are_visited_in_sorted_order(source, value):
    assert evaluate(source, {"args": OBJECT}, "") == value


@pytest.mark.parametrize("stopped", ["args.a.exists(x, size(x) > 0)", "!args.a.all(x, size(x) == 0)"])
@pytest.mark.parametrize("macro", ["map(y, y)", "filter(y, true)"])
def test_a_macro_that_stopped_early_leaves_nothing_for_the_next(stopped, macro):
    assert evaluate(f"{stopped} ? args.b.{macro} : []", {"args": {"a": [[1], [2]], "b": [7, 8]}}, "") == [
        7,
        8,
    ]


def test_rules_and_expectations_have_the_same_order():
    assert conditions.holds("args.map(k, k).join() == 'abcdefghij'", {"args": OBJECT}) is True
    assert expectations.holds("output.map(k, k).join() == 'abcdefghij'", {"output": OBJECT}) is True


def test_another_process_has_the_same_order():
    script = (
        "import json; from apps.core.data.expressions import evaluate; "
        f"print(json.dumps(evaluate('args.map(k, k)', {{'args': {OBJECT}}}, '')))"
    )

    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == LETTERS


def test_sorting_costs_a_list_no_iterations_and_hides_no_missing_value():
    assert evaluate("size(args.map(n, n))", {"args": list(range(9_900))}, "") == 9_900
    with pytest.raises(Invalid, match="needs a value that was not given"):
        evaluate("args.absent.map(k, k)", {"args": {}}, "")
