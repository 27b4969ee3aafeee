"""Starts a run for a signed delivery, once for each delivery id."""

import hmac
import re
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.utils import timezone

from apps.audit import services as audit
from apps.core.bounded import work
from apps.core.crypto import signatures
from apps.core.data import expressions
from apps.core.data.decoding import decode
from apps.core.data.documents import read_json
from apps.core.errors import Code, Invalid, SoitError
from apps.core.ids import is_id
from apps.core.scope import in_workspace, unscoped
from apps.ledger.actions.start import start_run
from apps.ledger.labels import Labels, erased_key
from apps.ledger.models import Run
from apps.schedules import principals
from apps.schedules.models import PINNED_TEMPLATE, Trigger
from apps.secrets import store
from apps.secrets.models import Secret

TOLERANCE_SECONDS = 300

_REFUSALS = {
    Code.UNAUTHORIZED: Trigger.Refusal.SIGNATURE,
    Code.FORBIDDEN: Trigger.Refusal.STOPPED,
    Code.VALIDATION_ERROR: Trigger.Refusal.INPUT,
}
_REFUSALS_NOTED_EVERY = timedelta(seconds=10)

# No dots: they separate the signed id, time and body, so one signature could fit another delivery.
_ID = re.compile(r"[!-\-/-~]{1,255}")


def receive(trigger_id: str, headers: Mapping[str, str], body: bytes) -> Run:
    with unscoped():
        trigger = Trigger.objects.filter(id=trigger_id).first() if is_id(trigger_id) else None
    if trigger is None:
        raise SoitError(Code.NOT_FOUND, "There is no trigger at this address. Check the URL.")
    with in_workspace(trigger.workspace_id):
        try:
            return _start(trigger.id, _verified_id(trigger, headers, body), body)
        except SoitError as error:
            _note_refusal(trigger, _REFUSALS.get(error.code, Trigger.Refusal.OTHER))
            raise


def _note_refusal(trigger: Trigger, refusal: str) -> None:
    """Stores only the kind of refusal, since its message may quote the delivery."""
    now = timezone.now()
    # Strangers can send these, so a flood of them must not become a flood of writes.
    if trigger.refused_at is None or now - trigger.refused_at > _REFUSALS_NOTED_EVERY:
        unchanged = Trigger.objects.filter(id=trigger.id, refused_at=trigger.refused_at)
        unchanged.update(refusal=refusal, refused_at=now)


def _verified_id(trigger: Trigger, headers: Mapping[str, str], body: bytes) -> str:
    delivery_id, timestamp, given = (headers.get(name, "").strip() for name in signatures.HEADERS)
    if not (_ID.fullmatch(delivery_id) and re.fullmatch(r"[0-9]{1,12}", timestamp) and given):
        message = (
            f"Sign it as Standard Webhooks says, with {', '.join(signatures.HEADERS)}. An id has no dot."
        )
        raise SoitError(Code.UNAUTHORIZED, message)
    try:
        right = signatures.sign(store.read(Secret.find(trigger.secret_id)), delivery_id, timestamp, body)
    except ValueError:
        raise SoitError(Code.UNAUTHORIZED, signatures.NOT_BASE64) from None
    if not any(hmac.compare_digest(one.encode(), right.encode()) for one in given.split()):
        raise SoitError(
            Code.UNAUTHORIZED, "The signature does not fit. Check the secret, and send the body as signed."
        )
    if abs(time.time() - int(timestamp)) > TOLERANCE_SECONDS:
        message = (
            f"Its timestamp is over {TOLERANCE_SECONDS} seconds from now. Sign it again, with the same id."
        )
        raise SoitError(Code.UNAUTHORIZED, message)
    return delivery_id


@work.atomic
def _start(trigger_id: str, delivery_id: str, body: bytes) -> Run:
    # The row lock serializes duplicate deliveries.
    if (trigger := Trigger.objects.select_for_update(no_key=True).filter(id=trigger_id).first()) is None:
        raise SoitError(Code.NOT_FOUND, "The trigger has just been deleted.")
    if (
        earlier := trigger.receipts.filter(delivery_id__in=[delivery_id, erased_key(delivery_id)]).first()
    ) is not None:
        earlier.run.is_repeat = True
        return earlier.run
    if not trigger.enabled or principals.obstacle_to(trigger):
        raise SoitError(
            Code.FORBIDDEN, "This trigger is paused or stopped. An owner can see why in the console."
        )
    labels = Labels(metadata={"trigger": trigger.name, "delivery_id": delivery_id})
    run_input, actor = _input_for(trigger, delivery_id, body), principals.actor_for(trigger)
    brought = None if trigger.input is None else {PINNED_TEMPLATE: trigger.input}
    run = start_run(
        actor, trigger.subject, run_input, labels, is_untrusted=trigger.untrusted, brought=brought
    )
    receipt = trigger.receipts.create(delivery_id=delivery_id, run=run)
    if trigger.refusal:
        Trigger.objects.filter(id=trigger.id).update(refusal="", refused_at=None)
    audit.event(audit.SYSTEM, "trigger.fired", trigger, {"receipt_id": receipt.id}, run_id=run.id).save()
    return run


def _input_for(trigger: Trigger, delivery_id: str, body: bytes) -> Any:
    text = decode(body)
    if trigger.input is None:
        return text if trigger.agent else read_json(text or "{}")
    try:
        content = read_json(text)
    except Invalid:
        content = text
    made = expressions.render(trigger.input, {"body": content, "id": delivery_id}, "input")
    if made is expressions.ABSENT:
        raise Invalid({"input": "The trigger's template needs a value that this delivery does not have."})
    return expressions.as_text(made) if trigger.agent else made
