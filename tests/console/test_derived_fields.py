from django import forms
from rest_framework import serializers

from apps.console.forms.base import RowForm
from apps.console.forms.derived import Derived
from apps.core.drf.serializers import Distinct, Strict, validated


class Lid(Strict):
    width = serializers.FloatField()


class Box(Strict):
    title = serializers.CharField()
    count = serializers.IntegerField(min_value=1, default=3)
    colour = serializers.ChoiceField(["red", "blue"], default=None, allow_null=True)
    sides = Distinct(child=serializers.ChoiceField(["top"]), default=["top"], allow_empty=False)
    lid = Lid(default=None, allow_null=True)


class BoxForm(RowForm):
    serializer = Box
    places = {"lid.width": "lid_width"}

    title = Derived(label="Called", initial="Mine")
    count = Derived()
    colour = Derived(labels=str.capitalize, blank="Any")
    sides = Derived()
    lid_width = Derived()

    def perform(self):
        return validated(Box, self.given("title", "count", "colour", "sides"))


def test_a_form_field_has_its_serializers_type_default_choices_and_requiredness():
    fields = BoxForm(None).fields

    assert {name: (type(one), one.initial, one.required) for name, one in fields.items()} == {
        "title": (forms.CharField, "Mine", True),
        "count": (forms.IntegerField, 3, False),
        "colour": (forms.ChoiceField, None, False),
        "sides": (forms.MultipleChoiceField, ["top"], True),
        "lid_width": (forms.FloatField, None, False),
    }
    assert fields["colour"].choices == [("", "Any"), ("red", "Red"), ("blue", "Blue")]
    assert fields["title"].label == "Called"


def test_a_value_out_of_bounds_gets_the_serializers_error_on_its_field(server):
    form = BoxForm(None, None, {"title": "Mine", "count": "0", "sides": ["top"]})

    assert not form.submit()
    assert form.errors == {"count": ["Ensure this value is greater than or equal to 1."]}
