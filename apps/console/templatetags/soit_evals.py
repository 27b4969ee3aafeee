"""Filters with which other pages show suites and releases."""

from django import template

from apps.evals import cases, releases
from apps.evals.models import Release, Suite
from apps.ledger.access.runs import passes
from apps.ledger.models import Run, Subject
from apps.tenancy.actors import Actor

register = template.Library()


@register.filter
def outstanding_release(subject: Subject | None) -> Release | None:
    return releases.outstanding(subject) if subject else None


@register.filter
def suite_names(subject: Subject) -> list[str]:
    return list(Suite.of(subject).values_list("name", flat=True))


@register.filter
def may_keep(actor: Actor, run: Run) -> bool:
    """Whether the actor may save the run as a case in a suite."""
    return passes(cases.require_to_save_as_case, actor, run)
