"""Stored responses that later requests refer to. A provider sees one account, so SOIT tracks their owners."""

from apps.core.db.reads import read
from apps.core.db.statements import CompiledQuery
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.core.limits import MAX_MODEL_REQUEST_BYTES, MIB
from apps.core.loop import from_snapshots, in_database
from apps.gateway.exchanges import Exchange
from apps.gateway.models import StoredName
from apps.gateway.v1.provider_ids import as_name, made_by
from apps.ledger.actions import delivered_answers
from apps.ledger.actions.side_rows import add_rows
from apps.ledger.models import Step
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents
from apps.llm.pricing import BYTES_PER_TOKEN, count, estimate_tokens
from apps.llm.protocols import MARK
from apps.llm.protocols.responses_translated import OWN_RESPONSE, items_in
from apps.llm.request_fields import Object, text_in
from apps.llm.response_fields import objects_of, text_of
from apps.llm.targets import models_in
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

_REF_THAT_ANSWERED = CompiledQuery(
    lambda run_id: (
        Step.objects.filter(run_id=run_id, status=Status.SUCCEEDED)
        .order_by("id")
        .values_list("target", "decisions__deployment")
    ),
    1,
)


async def keep(
    actor: Actor, run_id: str, answer: Object, names: set[str], *, is_stored: bool, is_changed: bool
) -> None:
    """Records who made an answer's ids. Unless it `is_stored`, they do not serve to read it back.

    If the gates have changed the answer, the provider's copy is never continued.
    """
    held_by = ""
    if is_stored and not is_changed and not text_of(answer.get("id")).startswith(OWN_RESPONSE):
        (ref, deployment), *_ = await read(_REF_THAT_ANSWERED, run_id)
        models = await from_snapshots(models_in, actor.workspace)
        providers = (one.provider for model in models if model.ref == ref for one in model.deployed)
        held_by = next(
            (one.id for one in providers if not deployment or deployment.startswith(f"{one.name}/")), ""
        )
    await add_rows(
        [StoredName(name=name, run_id=run_id, held_by=held_by, is_deleted=not is_stored) for name in names]
    )


def has_ids(run_id: str) -> bool:
    return StoredName.objects.filter(run_id=run_id).exists()


def refers_to_any(arguments: Object) -> bool:
    return any(map(_is_reference, items_in(arguments))) or arguments.get("previous_response_id") is not None


def filled_in(actor: Actor, arguments: Object) -> tuple[Object, str]:
    """Expands references to stored responses and items. Also returns the previous response's run's id, or "".

    The gates then see the whole conversation, and any model can take it.
    """
    items, mark = items_in(arguments), arguments[MARK]
    if any(map(_is_reference, items)):
        arguments = {
            **arguments,
            "input": [_item(actor, one) if _is_reference(one) else one for one in items],
        }
    if arguments.get("previous_response_id") is None:
        return arguments, ""
    stored, request, response = _response(actor, text_in(arguments, "previous_response_id"))
    earlier = [*request[MARK].get("earlier", []), *items_in(request), *objects_of(response.get("output"))]
    if estimate_tokens(earlier) * BYTES_PER_TOKEN > MAX_MODEL_REQUEST_BYTES:
        raise SoitError(
            Code.TOO_LARGE,
            f"This conversation is over {MAX_MODEL_REQUEST_BYTES // MIB} MiB. Start a new one.",
        )
    reasoning = count(response, "usage", "output_tokens_details", "reasoning_tokens")
    unseen = count(request[MARK], "earlier_tokens") + reasoning
    return {
        **arguments,
        MARK: {**mark, "earlier": earlier, "held_by": stored.held_by, "earlier_tokens": unseen},
    }, stored.run_id


async def show(exchange: Exchange, actor: Actor, name: str) -> None:
    if exchange.request.GET.get("stream") == "true":
        raise Invalid({"stream": "A stored response is not streamed. Leave it out."})
    await exchange.answer((await in_database(_response, actor, name))[2])


async def show_input(exchange: Exchange, actor: Actor, name: str) -> None:
    _, request, _ = await in_database(_response, actor, name)
    items = [_as_listed(number, item) for number, item in enumerate(items_in(request))]
    items = items if exchange.request.GET.get("order") == "asc" else items[::-1]
    ends = {"first_id": items[0]["id"], "last_id": items[-1]["id"]} if items else {}
    await exchange.answer({"object": "list", "data": items, "has_more": False, **ends})


async def forget(exchange: Exchange, actor: Actor, name: str) -> None:
    actor.require_scope(Action.RUN)
    stored, _, _ = await in_database(_response, actor, name)
    await in_database(StoredName.objects.filter(run_id=stored.run_id).update, is_deleted=True)
    await exchange.answer({"id": name, "object": "response", "deleted": True})


def _read(actor: Actor, kind: str, name: str) -> tuple[StoredName, Object, Object]:
    """Finds the caller's stored name, and returns it with its run's request and response."""
    if (
        stored := made_by(actor)
        .filter(name=as_name(name), is_deleted=False)
        .select_related("run")
        .order_by("id")
        .last()
    ) is None:
        raise not_found(kind, name)
    run = stored.run
    digests = [run.input_digest, run.output_digest]
    contents = Contents([run], digests)
    request, response = (contents.value(run.id, digest) for digest in digests)
    return stored, request, delivered_answers.find(run) or response


def _response(actor: Actor, name: str) -> tuple[StoredName, Object, Object]:
    if (found := _read(actor, "response", name))[2].get("id") != name:
        raise not_found("response", name)
    return found


def _item(actor: Actor, reference: Object) -> Object:
    name = text_in(reference, "id", "input")
    for item in objects_of(_read(actor, "item", name)[2].get("output")):
        if item.get("id") == name:
            return item
    raise not_found("item", name)


def _is_reference(item: Object) -> bool:
    return item.get("type") == "item_reference" or (item.get("type") is None and "role" not in item)


def _as_listed(number: int, item: Object) -> Object:
    text = item.get("content")
    content = {"content": [{"type": "input_text", "text": text}]} if isinstance(text, str) else {}
    return {"id": f"item_{number}", "type": "message", **item, **content}
