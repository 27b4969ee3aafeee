"""The form that tries a tool with a real, governed call. The console and the admin both show it."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from django import forms
from django.http import HttpRequest

from apps import ports
from apps.console.forms.from_schema import SchemaForm
from apps.core import loop
from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.access import rights
from apps.ledger.labels import Labels
from apps.ledger.models import StepType
from apps.ledger.storage.run_files import Reference
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of
from apps.tools import results, targets
from apps.tools.http.identity import needs_end_user
from apps.tools.http.request import offered_schema
from apps.tools.models import Tool

_WAITS = (Code.INPUT_REQUIRED, Code.TOOL_CALL_IN_DOUBT)


@dataclass(frozen=True)
class Trial:
    """What `tool_trial.html` and `tool_trial_result.html` draw."""

    tool: Tool
    may_call: bool
    form: SchemaForm
    done: ports.DirectResult | None
    refusal: SoitError | None

    @property
    def waiting_run_id(self) -> str:
        """The run on whose page a person must answer before the call can end, or ""."""
        return self.refusal.details["run_id"] if self.refusal and self.refusal.code in _WAITS else ""

    @property
    def status(self) -> int:
        """A conflict says that nothing was sent, so the same form can be submitted after the approval."""
        is_waiting = self.refusal and self.refusal.code is Code.APPROVAL_REQUIRED
        return HTTPStatus.CONFLICT if is_waiting else HTTPStatus.OK

    @property
    def files(self) -> list[Reference]:
        return results.files_in(self.done and self.done.outcome.stored)

    @property
    def parts(self) -> list[Any]:
        return list(results.parts_to_read(self.done and self.done.outcome.result).values())


def try_tool(request: HttpRequest, tool: Tool, posted: Any = None) -> Trial:
    """Calls the tool with the arguments that were `posted`. With none, it only makes the empty form."""
    actor = actor_of(request)
    if posted is not None:
        rights.require_to_call_any(actor)

    def call(arguments: Any) -> ports.DirectResult | SoitError:
        return _call(actor, tool, arguments, Labels(end_user=form.cleaned_data.get("end_user", "")))

    form = SchemaForm(offered_schema(tool), posted, call, "arguments")
    if needs_end_user(tool):
        form.fields["end_user"] = forms.CharField(max_length=256, help_text="Whom the tool is to act for.")
    result = form.result if form.submit() else None
    done, refusal = (None, result) if isinstance(result, SoitError) else (result, None)
    return Trial(tool=tool, may_call=rights.may_call(actor, tool.ref), form=form, done=done, refusal=refusal)


def _call(actor: Actor, tool: Tool, arguments: Any, labels: Labels) -> ports.DirectResult | SoitError:
    """Gives no idempotency key, so that equal arguments find a call that is still open, from any page."""
    call = ports.Call(ports.STEP_KEY, StepType.TOOL, tool.ref, arguments, targets.resolve)
    try:
        return loop.run(ports.call_directly(actor, call, labels))
    except SoitError as error:
        if errors := error.details.get("errors"):
            raise Invalid({one["field"]: one["message"] for one in errors}) from None
        return error
