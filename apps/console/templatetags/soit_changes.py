"""Filters that put differences into words."""

from django import template

from apps.console.presenters import changes

register = template.Library()
register.filter("described", changes.describe)
register.filter("ref_in_words", changes.ref_in_words)
register.filter("settings_in_words", changes.of_a_version)
register.filter("mcp_changes_to", changes.of_an_mcp_tool)
