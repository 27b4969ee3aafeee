"""Asks before a page does something that is hard to undo.

A view calls `carry_out` in place of its service. Until the person has confirmed, that raises `Unconfirmed`,
which the middleware shows as a page. That page posts the same fields to the same address again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import NoReturn, TypeVar

from django.http import HttpRequest, HttpResponse

from apps.console.forms.base import RowForm
from apps.console.frames import framed
from apps.console.presenters import stuck
from apps.console.presenters.attention import Notice
from apps.core.bounded import work
from apps.core.data.canonical import digest
from apps.core.data.text import storable
from apps.core.errors import Code, SoitError
from apps.ledger.models import Run
from apps.policy.revisions import Difference
from apps.tenancy.models import Membership
from apps.tenancy.submissions import changed_nothing

T = TypeVar("T")

_ANSWER = "confirmed"
#: The page issues these afresh. It carries every other field, such as an edit form's `opened`.
_NOT_CARRIED = ("csrfmiddlewaretoken", "workspace_id", _ANSWER)


@dataclass(frozen=True)
class Confirmation:
    question: str
    button: str
    #: What will happen, in a sentence or two.
    summary: str
    #: What it will affect: each label with its count.
    counts: Mapping[str, int | str] = field(default_factory=dict)
    #: The first few of the runs that it will stop.
    runs: Sequence[Run] = ()
    differences: Sequence[Difference] = ()
    #: The members whom a key let in.
    admitted: Sequence[Membership] = ()

    @property
    def token(self) -> str:
        """Stands for what was agreed to. Counts are left out, since they never stand still under load."""
        return digest([self.question, [asdict(one) for one in self.differences]])


@dataclass
class Unconfirmed(Exception):
    confirmation: Confirmation
    #: Where Cancel leads.
    back: str
    #: What the action would leave stuck.
    warnings: Sequence[Notice] = ()
    #: Why the action cannot be done, if it cannot.
    refusal: SoitError | None = None


class ConfirmedForm(RowForm):
    """An edit form for which some changes need a confirmation. Submit it with `submit`."""

    #: `perform` sets this if the change that it has made needs one.
    confirmation: Confirmation | None = None


def carry_out(request: HttpRequest, confirmation: Confirmation, act: Callable[[], T], *, back: str) -> T:
    """Calls `act` if the person has confirmed, and otherwise raises `Unconfirmed`.

    Before asking, it tries `act` in a transaction that it rolls back. So the page shows the service's own
    refusal, and what would be left stuck. Whatever `act` does outside the database must wait for the commit.
    """
    actor = getattr(request, "actor", None)
    try:
        if is_confirmed(request, confirmation):
            return act()
        before = stuck.because_of_settings(actor) if actor else []

        @work.atomic
        def rehearse() -> NoReturn:
            act()
            raise Unconfirmed(confirmation, back, stuck.new_since(before, actor) if actor else [])

        rehearse()
    except SoitError as error:
        if error.code is Code.NOT_FOUND or (error.code is Code.FORBIDDEN and request.method == "POST"):
            raise
        raise Unconfirmed(confirmation, back, refusal=error) from None


def submit(request: HttpRequest, form: RowForm) -> bool:
    """Like `form.submit`, but rolls the change back and raises `Unconfirmed` if it must be asked about."""
    if not (isinstance(form, ConfirmedForm) and form.is_bound):
        return form.submit()
    before = stuck.because_of_settings(form.actor)

    @work.atomic
    def save() -> bool:
        is_saved = form.submit()
        if is_saved and form.confirmation and not is_confirmed(request, form.confirmation):
            raise Unconfirmed(form.confirmation, request.get_full_path(), stuck.new_since(before, form.actor))
        return is_saved

    return save()


def page(request: HttpRequest, asked: Unconfirmed) -> HttpResponse:
    changed_nothing(request)
    carried = [
        (storable(name), storable(value))
        for name, values in request.POST.lists()
        if name not in _NOT_CARRIED
        for value in values
    ]
    context = {
        "title": asked.confirmation.question,
        "confirmation": asked.confirmation,
        "back": asked.back,
        "warnings": asked.warnings,
        "refusal": asked.refusal and storable(asked.refusal.message),
        "is_outdated": _ANSWER in request.POST,
        "carried": carried,
    }
    status = asked.refusal.code.status if asked.refusal and request.method == "POST" else 200
    return framed(request, "frame/confirmation.html", context, status)


def is_confirmed(request: HttpRequest, confirmation: Confirmation) -> bool:
    return request.method == "POST" and request.POST.get(_ANSWER) == confirmation.token
