"""Columns that several of the admin's lists share."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.utils.html import format_html
from django.utils.safestring import SafeString

from apps.console.templatetags.soit import copyable


def url_cell(url: str, before: str = "") -> SafeString:
    """A URL with its Copy button."""
    return format_html('<span class="soit">{} {}</span>', before, copyable(url) if url else "-")


def url_column(field: str, title: str) -> Callable[[Any], SafeString]:
    return admin.display(description=title, ordering=field)(lambda row: url_cell(getattr(row, field)))
