"""The catalogue of tools, and the form that tries one."""

import re
from http import HTTPStatus
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apps import ports
from apps.agents.definitions import AGENTS
from apps.console.forms.from_schema import SchemaForm
from apps.core import loop
from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.access import rights
from apps.ledger.actions.doubts import visible_calls
from apps.ledger.labels import Labels
from apps.ledger.models import StepType
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of
from apps.tools import targets
from apps.tools.http.request import offered_schema
from apps.tools.mcp.results import CONTENT
from apps.tools.models import Skill, Tool

SHOWN_CALLS = 10

_WAITS = (Code.INPUT_REQUIRED, Code.TOOL_CALL_IN_DOUBT)
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def index(request: HttpRequest) -> HttpResponse:
    actor, words = actor_of(request), request.GET.get("q", "").strip().lower()
    users = _agents_by_ref(actor)
    tools = [
        tool for tool in Tool.present().order_by("name") if words in f"{tool.ref} {tool.description}".lower()
    ]
    skills = [
        skill
        for skill in Skill.objects.select_related("plugin").order_by("name")
        if words in f"{skill.ref} {skill.description}".lower()
    ]
    context = {
        "tools": [(tool, users.get(tool.ref)) for tool in tools],
        "skills": [(skill, users.get(skill.ref)) for skill in skills],
    }
    return render(request, "console/tools.html", {**context, "words": words})


def detail(request: HttpRequest, tool_id: str) -> HttpResponse:
    actor, tool, is_post = actor_of(request), Tool.find(tool_id), request.method == "POST"
    if is_post:
        rights.require_to_call_any(actor)
    schema = offered_schema(tool)
    form = SchemaForm(
        schema, request.POST if is_post else None, lambda given: _try(actor, tool, given), "arguments"
    )
    done = form.result if form.submit() else None
    if isinstance(done, SoitError) and done.code in _WAITS:
        return redirect("console:run", done.details["run_id"])
    context = {
        "tool": tool,
        "may_call": rights.may_call(actor, tool.ref),
        "schema": schema,
        "users": _agents_by_ref(actor).get(tool.ref),
        "calls": visible_calls(actor).filter(tool=tool.ref).order_by("-id")[:SHOWN_CALLS],
        "form": form,
        **({"refusal": done} if isinstance(done, SoitError) else {"done": done, "pictures": _pictures(done)}),
    }
    # The status says that nothing was sent, so that this very form can be submitted again after the approval.
    is_waiting = isinstance(done, SoitError) and done.code is Code.APPROVAL_REQUIRED
    return render(
        request, "console/tool.html", context, status=HTTPStatus.CONFLICT if is_waiting else HTTPStatus.OK
    )


def _try(actor: Actor, tool: Tool, arguments: Any) -> ports.DirectResult | SoitError:
    """Gives no idempotency key, so that equal arguments find a call that is still open, from any page."""
    call = ports.Call(ports.STEP_KEY, StepType.TOOL, tool.ref, arguments, targets.resolve)
    try:
        return loop.run(ports.call_directly(actor, call, Labels()))
    except SoitError as error:
        if errors := error.details.get("errors"):
            raise Invalid({one["field"]: one["message"] for one in errors}) from None
        return error


def _agents_by_ref(actor: Actor) -> dict[str, list[str]]:
    """Maps each ref to the names of the agents whose published versions may call it."""
    users: dict[str, list[str]] = {}
    for agent in AGENTS.visible(actor).order_by("name"):
        for ref in agent.published.allowlist if agent.published else ():
            users.setdefault(ref, []).append(agent.name)
    return users


def _pictures(done: ports.DirectResult | None) -> list[str]:
    result = done and done.outcome.result
    blocks = result.get(CONTENT) if isinstance(result, dict) else None
    return [
        f"data:{block['mimeType']};base64,{block['data']}"
        for block in (blocks if isinstance(blocks, list) else ())
        if isinstance(block, dict)
        and block.get("mimeType") in _PICTURES
        and re.fullmatch(r"[A-Za-z0-9+/=]+", str(block.get("data", "")))
    ]
