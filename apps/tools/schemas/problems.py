"""Finds what is wrong with a JSON Schema, or with a value under one. No I/O. Call it under `bounded`.

A `$ref` may point only inside its own schema: nothing is fetched.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from apps.core.bounded import quick
from apps.core.data import patterns
from apps.core.data.documents import is_small
from apps.core.errors import Invalid, join_place
from apps.tools.schemas import keywords
from apps.tools.schemas.formats import EXAMPLES, FORMATS

#: What is wrong, by its place.
Problems = dict[str, str]

UNKNOWN, FORBIDDEN = "The tool takes no such argument.", "The tool's schema does not allow this."

#: With more, one keyword may take long: `enum` compares with each choice, and an error quotes its value.
_QUICK_BYTES = 32 * 1024
#: The library looks for unevaluated parts in helpers of its own, which never look at the clock.
_UNTIMED = re.compile(r'"unevaluated(?:Items|Properties)"')
#: With one of these, what a subschema means depends on the way to it.
_DYNAMIC = re.compile(r'"\$(?:dynamic|recursive)Ref"')


def in_schema(schema: dict[str, Any]) -> Problems | None:
    if not is_small(schema, _QUICK_BYTES):
        quick.require_an_evaluator()
    try:
        draft = _draft_of(schema)
        checker = keywords.with_safe_keywords(draft)(draft.META_SCHEMA, format_checker=_formats_of(draft))
        if (error := next(checker.iter_errors(schema), None)) is not None:
            return {_place("", error): f"Not a valid JSON Schema: {error.message[:200]}."}
        return _in_references(schema)
    except (RecursionError, ValueError, OverflowError, TypeError, AttributeError):
        return {"": "This schema cannot be read. Simplify it, and check its $id."}


def in_pattern(pattern: str) -> Problems | None:
    return None if patterns.is_valid(pattern) else {"": "This is not a valid pattern."}


def in_arguments(
    schema: dict[str, Any],
    arguments: Any,
    counts: Callable[[ValidationError], bool] | None,
    checks_formats: bool = False,
) -> Problems | None:
    if not is_small(arguments, _QUICK_BYTES):
        quick.require_an_evaluator()
    if len(text := json.dumps(schema)) > _QUICK_BYTES or _UNTIMED.search(text):
        quick.require_an_evaluator()
    validator = keywords.with_safe_keywords(_draft_of(schema))
    checker = FORMATS if checks_formats else None
    errors = validator(schema, registry=Registry(), format_checker=checker).iter_errors(arguments)
    errors = filter(counts, errors) if counts else errors
    token = keywords.verdicts.set(None if _DYNAMIC.search(text) else {})
    try:
        found = (problem for error in islice(errors, Invalid.SHOWN) for problem in _explain(error))
        return dict(islice(found, Invalid.SHOWN**2)) or None
    except RecursionError:
        # An evaluator's stack is not already deep.
        quick.require_an_evaluator()
        return {"arguments": "The tool's schema refers to itself without end. An owner can correct it."}
    except patterns.BadPattern:
        return {"arguments": "The tool's schema has a pattern that is not valid. An owner can correct it."}
    finally:
        keywords.verdicts.reset(token)


def _draft_of(schema: dict[str, Any]) -> type[Validator]:
    return validator_for(schema, default=Draft202012Validator)


@cache
def _formats_of(draft: type[Validator]) -> FormatChecker:
    formats = FormatChecker(())
    formats.checkers = dict(draft.FORMAT_CHECKER.checkers)
    formats.checks("regex")(lambda value: not isinstance(value, str) or patterns.is_valid(value))
    return formats


def _in_references(schema: dict[str, Any]) -> Problems | None:
    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    pending = [(root, Registry().resolver_with_root(root))]
    while pending:
        quick.seconds_left()
        resource, resolver = pending.pop()
        inner = (found for found in resource.subresources() if isinstance(found.contents, dict))
        pending += [(found, resolver.in_subresource(found)) for found in inner]
        for ref in filter(None, map(resource.contents.get, ("$ref", "$dynamicRef"))):
            try:
                target = resolver.lookup(ref).contents
            except (Unresolvable, TypeError, ValueError):
                target = None
            if not isinstance(target, dict | bool):
                return {"": f"The $ref {ref[:100]!r} is not a schema inside this one. Copy it into $defs."}
    return None


def _explain(error: ValidationError) -> Iterator[tuple[str, str]]:
    """Yields a place and a message for each problem.

    jsonschema's messages quote the value, which may be private.
    """
    place, rule = _place("arguments", error), error.validator_value
    if error.validator == "required" and isinstance(rule, list) and isinstance(error.instance, dict):
        yield from (
            (join_place(place, name), "This is required.") for name in rule if name not in error.instance
        )
    elif error.validator == "additionalProperties" and isinstance(error.schema, dict):
        assert isinstance(error.instance, dict)
        for name in keywords.unlisted_in(error.instance, error.schema):
            yield join_place(place, name[:64]), UNKNOWN
    elif error.validator == "format" and isinstance(rule, str) and rule in EXAMPLES:
        yield place, f"Must be a {rule}, written like {EXAMPLES[rule]}."
    elif error.validator is None:
        yield place, FORBIDDEN
    else:
        yield place, f"Must satisfy {error.validator}: {json.dumps(rule)[:200]}."


def _place(root: str, error: ValidationError) -> str:
    for part in error.absolute_path:
        root = join_place(root, part if isinstance(part, int) else part[:64])
    return root
