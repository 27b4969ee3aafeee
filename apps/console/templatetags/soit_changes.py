"""Filters that put differences into words."""

from django import template

from apps.console.presenters import changes, graph_changes
from apps.ledger.subjects.differences import Comparison

register = template.Library()
register.filter("described", changes.describe)
register.filter("ref_in_words", changes.ref_in_words)
register.filter("settings_in_words", changes.of_a_version)
register.filter("mcp_changes_to", changes.of_an_mcp_tool)


@register.filter
def graph_in_words(diff: Comparison) -> list[changes.Described]:
    """Empty for an agent, which has no graph."""
    return graph_changes.between(*diff.definitions) if "nodes" in diff.definitions[0] else []
