"""Template tags for an exchange in a chat."""

from typing import Any

from django import template
from django.utils.html import format_html

from apps.agents.definitions import AGENTS
from apps.agents.models import Agent
from apps.console.presenters import chat
from apps.core.data.canonical import digest
from apps.core.limits import MAX_ATTACHED_BYTES, MAX_ATTACHMENTS
from apps.ledger.access.runs import passes
from apps.ledger.actions import reruns
from apps.ledger.models import TRIAL, Run
from apps.ledger.storage import run_files
from apps.observe.runs.details import ShownStep
from apps.observe.runs.transcript import Call
from apps.tenancy.actors import Actor

register = template.Library()


@register.filter
def may_regenerate(actor: Actor, run: Run) -> bool:
    return passes(reruns.require_to_regenerate, actor, run) and reruns.obstacle_to_regenerating(run) is None


@register.filter
def providers_reason(item: ShownStep | Call, actor: Actor) -> str:
    return chat.providers_reason(actor, item)


@register.filter
def files_in(value: Any) -> list[run_files.Reference]:
    return run_files.references_in(value)


@register.filter
def is_a_picture(file: run_files.Reference) -> bool:
    return file["media_type"] in run_files.PICTURES


@register.simple_tag
def attachment_limits() -> str:
    return format_html('data-most-files="{}" data-most-bytes="{}"', MAX_ATTACHMENTS, MAX_ATTACHED_BYTES)


@register.filter
def is_of_a_draft(run: Run) -> bool:
    return run.version is not None and run.version.number == TRIAL


@register.filter
def is_of_the_present_draft(run: Run) -> bool:
    agent = Agent.present().filter(id=run.subject_id or "").first()
    if agent is None or run.version is None:
        return False
    return run.version.digest == digest(AGENTS.spec_of(AGENTS.describe(agent)))
