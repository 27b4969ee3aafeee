"""Holds JSON against an SDK's TypedDicts. Pydantic would skip what they declare as `Iterable`."""

import sys
import types
import typing
from functools import cache

import typing_extensions

from tests.support.providers.common import Refusal


def check(value, expected, *, also=()):
    """`also` are fields that may be anywhere, although the SDK does not know them."""
    if problem := _problem(value, expected, "", frozenset(also)):
        raise Refusal(f"{problem[0].lstrip('.')}: {problem[1]}")


def _problem(value, expected, place, also):
    origin, inner = typing.get_origin(expected), typing.get_args(expected)
    if isinstance(expected, typing_extensions.TypeAliasType):
        return _problem(value, expected.__value__, place, also)
    if origin in (typing.Annotated, typing_extensions.Required, typing_extensions.NotRequired):
        return _problem(value, inner[0], place, also)
    if origin in (typing.Union, types.UnionType):
        problems = []
        for one in _likely(value, expected):
            if (problem := _problem(value, one, place, also)) is None:
                return None
            problems.append(problem)
        return max(problems, key=lambda problem: len(problem[0]))
    if origin in (typing.Literal, typing_extensions.Literal):
        return None if value in inner else (place, f"Input should be one of {inner[:8]}")
    if typing_extensions.is_typeddict(expected):
        return _problem_in_object(value, expected, place, also)
    if origin is dict:
        if not isinstance(value, dict):
            return place, "Input should be an object"
        return _first(_problem(one, inner[1], f"{place}.{name}", also) for name, one in value.items())
    if origin is not None:
        if not isinstance(value, list):
            return place, "Input should be a list"
        return _first(_problem(one, inner[0], f"{place}.{index}", also) for index, one in enumerate(value))
    fits = (
        expected in (object, typing.Any) or type(value) is expected or (expected, type(value)) == (float, int)
    )
    return None if fits else (place, f"Input should be of type {getattr(expected, '__name__', expected)}")


def _problem_in_object(value, expected, place, also):
    if not isinstance(value, dict):
        return place, "Input should be an object"
    fields, required = _fields(expected)
    if missing := required - value.keys() - also:
        return f"{place}.{min(missing)}", "Field required"
    if extra := value.keys() - fields.keys() - also:
        return f"{place}.{min(extra)}", "Extra inputs are not permitted"
    return _first(
        _problem(value[name], fields[name], f"{place}.{name}", also) for name in value.keys() & fields
    )


def _likely(value, union):
    """The members that have the value's `type` or `role`, so that an error is about the right one."""
    members = typing.get_args(union)
    for tag in ("type", "role") if isinstance(value, dict) else ():
        tagged = [
            one
            for one in members
            if typing_extensions.is_typeddict(one)
            and tag in value
            and tag in (fields := _fields(one)[0])
            and _problem(value[tag], fields[tag], "", frozenset()) is None
        ]
        members = (
            [*tagged, *(one for one in members if not typing_extensions.is_typeddict(one))]
            if tagged
            else members
        )
    return members


@cache
def _fields(typed_dict):
    fields = typing_extensions.get_type_hints(
        typed_dict, vars(sys.modules[typed_dict.__module__]), include_extras=True
    )
    return fields, {
        name for name, hint in fields.items() if typing.get_origin(hint) is typing_extensions.Required
    }


def _first(problems):
    return next(filter(None, problems), None)
