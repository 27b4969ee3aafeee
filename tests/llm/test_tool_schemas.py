import copy

import pytest

from apps.llm.tool_schemas import gemini_parameters, portable

TEXT = {"type": "string"}


def having(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("schema", "offered"),
    [
        ({}, having()),
        (
            having(a={"anyOf": [{"type": ["array", "null"]}]}),
            having(a={"anyOf": [{"type": ["array", "null"], "items": {}}]}),
        ),
        (
            having(a={"type": "array", "items": [TEXT]}),
            having(a={"type": "array", "items": {"anyOf": [TEXT]}}),
        ),
        (
            having(items=True, type={"default": {"type": "array"}}),
            having(items={}, type={"default": {"type": "array"}}),
        ),
        ({"oneOf": [{**having(a=TEXT), "required": ["a"]}, having(b=TEXT)]}, having(a=TEXT, b=TEXT)),
        (
            {"$ref": "#/$defs/in", "$defs": {"in": {**having(a=TEXT), "required": ["a"]}}},
            {**having(a=TEXT), "required": ["a"], "$defs": {"in": {**having(a=TEXT), "required": ["a"]}}},
        ),
    ],
)
def test_a_schema_is_adapted_and_the_original_is_untouched(schema, offered):
    original = copy.deepcopy(schema)

    assert portable(schema) == offered
    assert schema == original


def test_gemini_gets_its_own_subset_where_that_is_enough():
    schema = portable(
        {**having(a={"type": "array"}, b={**TEXT, "examples": ["x"]}), "additionalProperties": False}
    )

    assert gemini_parameters(schema) == {
        "parameters": {**having(a={"type": "array", "items": TEXT}, b=TEXT), "required": []}
    }
    assert gemini_parameters(portable({})) == {}


@pytest.mark.parametrize(
    "rule", [{}, {"type": "object"}, {"enum": [1, 2]}, {"type": ["string", "null"]}, {"$ref": "#"}]
)
def test_gemini_gets_json_schema_where_its_subset_would_mislead(rule):
    assert gemini_parameters(having(a=rule)) == {"parametersJsonSchema": having(a=rule)}
