"""How a grant names models and tools, which higher apps define."""

import re
from typing import Any

from django.db.models import Q, QuerySet
from rest_framework import serializers

from apps.ledger.models import CLIENT_TOOL_PREFIX, CallGrant
from apps.tenancy.definitions import Reference
from apps.tenancy.models import Named

KINDS = ("model", "tool")
#: The table of each kind. Its app adds it here.
tables: dict[str, type[Named]] = {}

_PATTERN = {"model": re.compile(r"[\w.*-]+"), "tool": re.compile(r"\*|(tool|mcp_tool):[\w.:*-]+")}
_EXAMPLES = {"model": "`*` or `small-*`", "tool": "`*`, `tool:http:*` or `mcp_tool:SERVER:*`"}


class TargetName(serializers.CharField):
    """Accepts a pattern, or one model or tool by name or id. It returns a model's name, or a tool's ref."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(max_length=210, default=None, allow_null=True, **kwargs)

    def to_internal_value(self, data: Any) -> str:
        given, kind = super().to_internal_value(data), str(self.field_name)
        self.run_validators(given)
        if given.startswith(CLIENT_TOOL_PREFIX):
            raise serializers.ValidationError("A tool that a client runs needs no grant. Rules govern those.")
        if "*" in given:
            if not _PATTERN[kind].fullmatch(given):
                raise serializers.ValidationError(f"Write a pattern such as {_EXAMPLES[kind]}.")
            return given
        reference = Reference(tables[kind], max_length=self.max_length)
        reference.bind(kind, self.parent)
        return name_in(reference.run_validation(given).ref)


def kind_of(ref: str) -> str:
    return "model" if ref.startswith("model:") else "tool"


def name_in(ref: str) -> str:
    """What a grant calls a model or a tool."""
    return ref.removeprefix("model:")


def present_grants() -> QuerySet[CallGrant]:
    """Leaves out those whose model or tool is gone, so that a new one of the same name is not given."""
    is_there = Q(target_id="")
    for table in tables.values():
        is_there |= Q(target_id__in=table.present().values("id"))
    return CallGrant.objects.filter(is_there).select_related("member__user", "group")
