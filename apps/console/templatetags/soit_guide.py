"""Template tags that suggest a next step: remedies for refusals, and the first-steps checklist."""

from typing import Any

from django import template
from django.utils.html import format_html_join

from apps.console.presenters import checklist, remedies, samples
from apps.ledger.access import rights
from apps.ledger.access.runs import visible_runs
from apps.ledger.models import Run, Step
from apps.tenancy.actors import Actor

register = template.Library()


@register.simple_tag(takes_context=True)
def remedy(context: Any, refused: Step | Run | str | None) -> str:
    """Links to the settings behind the refusal of a step, a run, or the run with this id."""
    actor = context["actor"]
    if isinstance(refused, str):
        refused = visible_runs(actor).filter(id=refused).first()
    if isinstance(refused, Step):
        return _links(remedies.for_step(actor, refused))
    # Skip the queries for a reader who could not act on any remedy.
    if refused is None or not (rights.may_edit_any(actor) or refused.api_key_id):
        return ""
    return _links(remedies.for_run(actor, refused))


@register.simple_tag(takes_context=True)
def rule_remedy(context: Any, name: str) -> str:
    return _links(remedies.for_rule(context["actor"], name))


@register.simple_tag(takes_context=True)
def open_checklist(context: Any) -> checklist.Checklist | None:
    return checklist.unless_closed(context["actor"])


@register.filter
def is_in_the_sample_workspace(actor: Actor) -> bool:
    """Whether the workspace still has runs of the demo's sample history."""
    return samples.history_ended_at() is not None


def _links(found: list[remedies.Remedy]) -> str:
    return format_html_join("", ' <a data-remedy href="{}">{}</a>', ((one.url, one.label) for one in found))
