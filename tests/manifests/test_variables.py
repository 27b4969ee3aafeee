import pytest

from apps.core.data import variables
from apps.core.errors import Invalid

MANIFEST = """
soit: 1
variables:
  stage: staging
  calls: 10
  hosts: [staging.example.com]
  team:
egress:
  allow: ${var.hosts}
limits:
  - name: ${var.stage}-${var.team}
    per_day: ${var.calls}
"""


def test_one_manifest_serves_two_stages(api):
    api.post("/apply", MANIFEST, params={"var": "team=007"})
    api.post(
        "/apply", MANIFEST, params={"var": ["team=a", "stage=live", "calls=500", "hosts=[a.com, b.com]"]}
    )

    assert {one["name"]: one["per_day"] for one in api.all("/limits")} == {"staging-007": 10, "live-a": 500}
    assert api.get("/egress")["allow"] == ["a.com", "b.com"]


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ([], "variables.team: It has no value"),
        (["team=a", "stag=live"], "no variable 'stag'. Did you mean 'stage'?"),
        (["team"], "NAME=VALUE"),
        (["team=a", "hosts=[a"], "variables.hosts"),
    ],
)
def test_a_missing_or_unknown_value_is_named(api, given, told):
    assert told in api.refused("POST", "/apply", MANIFEST, params={"var": given})["message"]


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("echo ${HOME} $PATH ${{ x }}", "echo ${HOME} $PATH ${{ x }}"),
        ("$${var.a} is ${var.a}", "${var.a} is ${var.on}"),
        ("${var.on} and ${var.n}", "true and 1.5"),
        ("${var.on}", True),
    ],
)
def test_only_a_variables_use_is_replaced_and_only_once(text, filled):
    manifest = {"variables": {"a": "${var.on}", "on": True, "n": 1.5}, "text": [text]}

    assert variables.filled_in(manifest) == {"text": [filled]}


def test_a_manifest_with_no_variables_keeps_its_text():
    assert variables.filled_in({"text": "${var.a} $${var.a}"}) == {"text": "${var.a} $${var.a}"}


@pytest.mark.parametrize(
    ("declared", "used", "told"),
    [
        ({"a": "x"}, "${var.b}", "text: The manifest has no variable 'b'"),
        ({"a": [1]}, "x${var.a}", "all of a value"),
        ({"a": "x" * 100_000}, ["${var.a}"] * 50, "add up to over"),
        (["a"], "", "Expected a mapping"),
        ({"a b": 1}, "", "letters, digits"),
    ],
)
def test_a_wrong_use_is_refused(declared, used, told):
    with pytest.raises(Invalid) as refusal:
        variables.filled_in({"variables": declared, "text": used})

    assert told in refusal.value.message
