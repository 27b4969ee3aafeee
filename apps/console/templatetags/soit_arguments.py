"""The template tag behind `arguments.html`."""

from typing import Any

from django import template

from apps.core.data.labelled import Labelled, labelled
from apps.core.data.redaction import redact

register = template.Library()


@register.simple_tag(name="labelled")
def labelled_for_a_page(value: Any, schema: Any, is_unredacted: bool) -> Labelled:
    return labelled(value if is_unredacted else redact(value), schema)


@register.filter
def has_parts(value: Any) -> bool:
    return isinstance(value, dict | list)
