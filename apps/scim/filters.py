"""Turns a SCIM filter into a query."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from operator import and_, or_
from typing import Any

from django.db.models import Q
from scim2_models import InvalidFilterException, ScimFilter
from scim2_models.path import (
    AttrPath,
    Comparison,
    FilterNode,
    LogicalExpr,
    Not,
    Present,
    ValuePath,
    coerce_value,
)

from apps.core.data.text import storable
from apps.tenancy.models import name_key_of

MAX_LENGTH = 2000

_LOOKUPS = {"eq": "exact", "co": "contains", "sw": "startswith", "ew": "endswith"}
_LOOKUPS |= {"gt": "gt", "ge": "gte", "lt": "lt", "le": "lte"}
#: A string, which is passed over, or an operator and a word that is not one of JSON's own.
_BARE_VALUE = re.compile(
    r'"(?:\\.|[^"\\])*"|(\s(?:eq|ne|co|sw|ew)\s+)(?!(?:true|false|null)(?![^\s)\]]))([^\s"()\[\]]+)',
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Query:
    rows: Q
    #: If False, `rows` has every match and perhaps more, and each must still be tested.
    is_exact: bool = True


_EVERY_ROW = Query(Q(), is_exact=False)

#: Takes an operator and a value. None if the database cannot make that comparison.
Attribute = Callable[[str, Any], Query | None]


def column(name: str, *, is_case_exact: bool = False) -> Attribute:
    def compare(op: str, value: Any) -> Query | None:
        if op == "pr":
            return Query(~Q(**{name: ""})) if is_case_exact else Query(Q(**{f"{name}__isnull": False}))
        if is_case_exact and op not in ("eq", "ne"):
            # SQLite's LIKE ignores case.
            return None
        if isinstance(value, str) and not is_case_exact:
            value = name_key_of(value)
        if isinstance(value, datetime) and value.tzinfo is None:
            value = value.replace(tzinfo=UTC)
        rows = Q(**{name: value}) & ~Q(**{name: ""}) if is_case_exact else Q(**{name: value})
        return Query(~rows if op == "ne" else rows if op == "eq" else Q(**{f"{name}__{_LOOKUPS[op]}": value}))

    return compare


def among_lines(name: str) -> Attribute:
    def compare(op: str, value: Any) -> Query | None:
        is_found_inside = op in ("eq", "co", "sw", "ew")
        return (
            Query(Q(**{f"{name}__contains": name_key_of(value)}), is_exact=False) if is_found_inside else None
        )

    return compare


def related(ids_for: Callable[[str], Any]) -> Attribute:
    return lambda op, value: Query(Q(id__in=ids_for(value))) if op == "eq" else None


#: By an attribute's path in lower case.
COMMON: dict[str, Attribute] = {
    "id": column("id", is_case_exact=True),
    "externalid": column("external_id", is_case_exact=True),
    "meta.created": column("created_at"),
    "meta.lastmodified": column("updated_at"),
}


def parse(model: Any, text: str) -> ScimFilter[Any]:
    if len(text) > MAX_LENGTH or text.count("(") > 50:
        raise InvalidFilterException(
            detail=f"A filter can have at most {MAX_LENGTH:,} characters and 50 brackets."
        )
    # Microsoft's reference leaves out the quotes, as in `externalId eq jyoung`.
    text = _BARE_VALUE.sub(lambda found: found[1] + json.dumps(found[2]) if found[1] else found[0], text)
    return ScimFilter[model](_qualified(model, ScimFilter(text).ast))


def _qualified(model: Any, node: FilterNode) -> FilterNode:
    """Entra ID may leave out an extension's name, as in `manager eq "…"`."""
    if isinstance(node, LogicalExpr):
        return LogicalExpr(node.op, tuple(_qualified(model, term) for term in node.terms))
    if isinstance(node, Comparison) and node.attr_path == AttrPath("manager"):
        for urn in model.get_extension_models():
            return Comparison(AttrPath("manager", "value", urn), node.op, node.value)
    return node


def query(parsed: ScimFilter[Any], attributes: Mapping[str, Attribute]) -> Query:
    """Raises if the filter names an attribute that the resource does not have."""

    def translate(node: FilterNode, parent: AttrPath | None) -> Query:
        if isinstance(node, LogicalExpr):
            terms = [translate(term, parent) for term in node.terms]
            if node.op == "or" and _EVERY_ROW in terms:
                return _EVERY_ROW
            # Within brackets, both sides must hold for one value.
            is_exact = all(term.is_exact for term in terms) and (parent is None or node.op == "or")
            return Query(reduce(and_ if node.op == "and" else or_, (term.rows for term in terms)), is_exact)
        if isinstance(node, Not):
            inner = translate(node.expr, parent)
            return Query(~inner.rows) if inner.is_exact and parent is None else _EVERY_ROW
        if isinstance(node, ValuePath):
            return translate(node.val_filter, node.attr_path)
        assert isinstance(node, Comparison | Present)
        path = AttrPath(parent.attr, node.attr_path.attr, parent.uri) if parent else node.attr_path
        return compare(node, path) or _EVERY_ROW

    def compare(node: Comparison | Present, path: AttrPath) -> Query | None:
        binding = parsed.resolve_comparison(path)
        if binding is None or (attribute := attributes.get(binding.urn.rpartition(":")[2].lower())) is None:
            return None
        if isinstance(node, Present):
            return attribute("pr", None)
        value = coerce_value(binding, node.value, node.op)
        if isinstance(value, str) and storable(value) != value:
            raise InvalidFilterException(detail="A filter cannot hold NUL or half of a surrogate pair.")
        return None if value is None else attribute(node.op.value, value)

    return translate(parsed.ast, None)
