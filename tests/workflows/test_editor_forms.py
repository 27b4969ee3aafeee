"""The editor's forms come from the nodes' serializers."""

import re
from pathlib import Path

from rest_framework import serializers

from apps.workflows.editor_forms import describe_forms
from apps.workflows.graphs import Type
from apps.workflows.nodes import SERIALIZERS, Kind, NodeSerializer


def node_types():
    return describe_forms(is_new=True, may_restrict=True)["nodes"]


def test_every_field_of_every_node_reaches_the_editor_with_a_control_that_it_has():
    script = (Path(__file__).parents[2] / "static/soit/editor-forms.js").read_text()
    controls = set(re.findall(r"^ +(\w+): \(\) =>", script, re.MULTILINE))

    def check(described, serializer, edited_elsewhere=()):
        assert {field["name"] for field in described} == set(serializer.fields) - set(edited_elsewhere)
        for field in described:
            assert field["control"] in controls
            if field["control"] == "group":
                check(field["fields"], serializer.fields[field["name"]])

    assert set(node_types()) == set(Type)
    for name, form in node_types().items():
        on_canvas = ("nodes", "edges") if name == Type.FOREACH else ()
        check(form["fields"], SERIALIZERS[name](), ("id", "type", *on_canvas))


def test_a_new_type_of_node_brings_its_labels_choices_and_bounds(monkeypatch):
    class Dice(NodeSerializer):
        kind = Kind("Roll dice", "casino", "Gives a random number")

        sides = serializers.ChoiceField([6, 20])
        count = serializers.IntegerField(min_value=1, max_value=5, label="Dice", help_text="Up to five.")

    monkeypatch.setitem(SERIALIZERS, "dice", Dice)

    sides, count, description = node_types()["dice"]["fields"]
    assert (sides["label"], sides["control"], sides["choices"]) == ("Sides", "pick", [6, 20])
    assert (count["label"], count["help"], count["bounds"]) == ("Dice", "Up to five.", {"min": 1, "max": 5})
    assert description["name"] == "description"
