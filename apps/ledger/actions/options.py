"""What every route that starts work accepts."""

from collections.abc import Mapping
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request

from apps.core.data.text import storable
from apps.core.drf.serializers import Number, Strict, validated
from apps.ledger.actions.wait import MAX_WAIT_SECONDS
from apps.ledger.labels import MAX_TAGS, TAG_FORM, Labels, checked_tags
from apps.ledger.subjects.differences import DRAFT

TAGS_HEADER = "X-Soit-Tags"
MAX_METADATA_KEYS = 16
MAX_DEADLINE_SECONDS = 366 * 86400

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", str, "header", description="A repeat with the same key returns the first outcome."
)


class LabelledSerializer(Strict):
    end_user = serializers.CharField(max_length=256, allow_blank=True, default="")
    metadata = serializers.DictField(
        child=serializers.CharField(max_length=512, allow_blank=True, trim_whitespace=False), default=dict
    )
    tags = serializers.ListField(
        child=serializers.CharField(max_length=64),
        default=list,
        max_length=MAX_TAGS,
        help_text=f"For costs and budgets, with any in the header {TAGS_HEADER}. {TAG_FORM}",
    )

    def validate_metadata(self, metadata: dict[str, str]) -> dict[str, str]:
        if len(metadata) > MAX_METADATA_KEYS or any(
            not 0 < len(key) <= 64 or key != storable(key) for key in metadata
        ):
            raise serializers.ValidationError(
                f"Give up to {MAX_METADATA_KEYS} keys, each of 1 to 64 characters."
            )
        return metadata


class VersionNumber(serializers.IntegerField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(min_value=1, max_value=2**31 - 1, **kwargs)


@extend_schema_field({"oneOf": [{"type": "integer", "minimum": 1}, {"type": "string", "enum": [DRAFT]}]})
class VersionOrDraft(VersionNumber):
    default_error_messages = {"invalid": f"Give a version's number, or {DRAFT}."}

    def run_validation(self, data: Any = serializers.empty) -> Any:
        return DRAFT if data == DRAFT else super().run_validation(data)


class Deadline(Number):
    def __init__(self) -> None:
        help_text = "Seconds from its start after which the run ends as `expired`. Waiting counts too."
        super().__init__(
            min_value=0.1, max_value=MAX_DEADLINE_SECONDS, default=None, allow_null=True, help_text=help_text
        )


class WaitQuery(Strict):
    wait = Number(
        min_value=0,
        max_value=MAX_WAIT_SECONDS,
        default=0,
        help_text="Seconds to wait for the work to end, or to need a person.",
    )


def labels_of(request: Request, values: dict[str, Any]) -> Labels:
    return labels_in(request.headers, values)


def labels_in(headers: Mapping[str, str], values: dict[str, Any]) -> Labels:
    thread, budget = (headers.get(name, "").strip() for name in ("X-Soit-Thread", "X-Soit-Budget"))
    tags = _tags_in(headers, values.get("tags"))
    return Labels(idempotency_key_in(headers), values["end_user"], values["metadata"], thread, budget, tags)


def _tags_in(headers: Mapping[str, str], in_body: Any) -> tuple[str, ...]:
    tags = () if in_body is None else checked_tags(in_body, "tags")
    if listed := headers.get(TAGS_HEADER):
        return checked_tags([*tags, *filter(None, map(str.strip, listed.split(",")))], TAGS_HEADER)
    return tags


def idempotency_key_in(headers: Mapping[str, str]) -> str:
    return headers.get("Idempotency-Key", "").strip()


def seconds_to_wait(request: Request) -> float:
    return float(validated(WaitQuery, given)["wait"]) if (given := request.query_params.dict()) else 0
