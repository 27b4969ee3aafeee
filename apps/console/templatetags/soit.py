"""Filters that format money, times and JSON. Only `prose` and the Copy buttons give HTML."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from difflib import unified_diff
from typing import Any

from django import template
from django.conf import settings
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from apps.accounts.devices import device_of
from apps.accounts.models import name_for_reading
from apps.console import markdown
from apps.core.data import money
from apps.core.data.documents import read_loosely
from apps.core.data.redaction import redact
from apps.core.data.text import storable, with_escapes
from apps.core.data.zones import time_in_words
from apps.tenancy import supervision
from apps.tools.results import without_bytes

register = template.Library()
register.filter("total", lambda numbers: sum(numbers))
register.filter("device", device_of)
register.filter("who", name_for_reading)
register.filter("may_end_sessions_of", supervision.may_end)


@register.simple_tag
def sso_name() -> str:
    return settings.SOIT_OIDC["name"] if settings.SOIT_OIDC else ""


@register.filter
def usd(amount: str | Decimal | None) -> str:
    return "unknown" if amount is None else f"${money.as_text(Decimal(amount))}"


@register.filter
def duration(milliseconds: int | None) -> str:
    if milliseconds is None:
        return ""
    return f"{milliseconds} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


@register.filter
def to_the_second(time: datetime | None) -> str:
    return time_in_words(time, with_seconds=True) if time else ""


@register.filter
def in_utc(time: datetime | str) -> str:
    """Formats a time for signed evidence, which reads the same whoever asked for it."""
    exact = datetime.fromisoformat(time) if isinstance(time, str) else time
    return f"{exact.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


@register.simple_tag
def time_zone() -> str:
    """The name of the reader's time zone."""
    return timezone.get_current_timezone_name().replace("_", " ")


@register.filter
def is_url(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://"))


@register.simple_tag
def copy_button(element_id: str = "", label: str = "Copy") -> SafeString:
    """A button that copies the element with this id, or else the element just before it.

    Put a `<pre>` or a field and its button in a `<div class="copyable">`.
    """
    return format_html(
        '<button type="button" class="button copy" data-copies="{}">{}</button>', element_id, label
    )


@register.filter
def copyable(text: Any) -> SafeString:
    """A key, a URL or a command within a line, with its Copy button."""
    return format_html("<code>{}</code>{}", text, copy_button())


@register.filter
def shown(value: Any) -> str:
    """Formats any value from the ledger as redacted text, and a time in the reader's zone."""
    if isinstance(value, datetime):
        return time_in_words(value)
    if isinstance(value, dict | list):
        return storable(json.dumps(redact(value), indent=2, ensure_ascii=False))
    return "" if value is None else storable(redact(str(value)))


@register.filter
def prose(answer: Any) -> SafeString:
    """An agent's answer, redacted. JSON is shown as it is, and other text is read as Markdown."""
    text = shown(answer)
    return (
        format_html('<pre class="whole">{}</pre>', text)
        if isinstance(read_loosely(answer) if isinstance(answer, str) else answer, dict | list)
        else markdown.render(text)
    )


@register.filter
def shown_time(text: str) -> str:
    """Formats an ISO 8601 string as `shown` formats a datetime."""
    return shown(datetime.fromisoformat(text))


@register.filter
def for_a_time_field(given: str) -> str:
    try:
        time = datetime.fromisoformat(given)
        return (timezone.localtime(time) if time.tzinfo else time).isoformat(timespec="seconds")[:19]
    except (ValueError, OverflowError):
        return ""


@register.filter
def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}".removesuffix(".0") + "%"


@register.filter
def short_usd(amount: str | Decimal | None) -> str:
    """Formats dollars to the cent, or to three significant digits when under a dollar."""
    if amount is None:
        return "unknown"
    value = Decimal(amount)
    value = value if value >= 1 else Decimal(f"{value:.3g}")
    return f"${value:,.2f}" if value >= 1 or value == round(value, 2) else usd(value)


@register.filter
def exactly(value: Any) -> str:
    """Formats a value for an approver: nothing is redacted, and invisible characters are escaped."""
    return with_escapes(value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False))


@register.filter
def pairs(fields: dict[str, Any]) -> list[tuple[str, Any]]:
    """In a template, `fields.items` would give the value of a field named "items"."""
    return list(fields.items())


@register.filter
def words(name: str) -> str:
    return name.replace("_", " ")


@register.filter
def lines_changed(old: Any, new: Any) -> list[tuple[str, str]]:
    """Diffs two JSON values into (sign, line) pairs, with invisible characters escaped."""
    before, after = (
        []
        if side is None
        else with_escapes(json.dumps(side, indent=2, ensure_ascii=False, sort_keys=True)).split("\n")
        for side in (old, new)
    )
    return [(line[0], line[1:]) for line in list(unified_diff(before, after, lineterm="", n=len(before)))[3:]]


@register.filter
def for_reading(result: Any) -> Any:
    return without_bytes(result)


@register.filter
def diff_tag(sign: str) -> str:
    return {"+": "ins", "-": "del"}.get(sign, "div")
