"""Drafts and queues new runs, and finds the earlier run of an idempotency key."""

import os
from datetime import timedelta
from typing import Any

from django.db.models.functions import Now

from apps.core.bounded import work
from apps.core.crypto import keyring
from apps.core.data.redaction import redact
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http import request_context
from apps.ledger.commit.commits import Commit
from apps.ledger.journal import executors
from apps.ledger.labels import Labels, erased_key
from apps.ledger.models import Origin, Run
from apps.ledger.storage import content, run_files
from apps.ledger.subjects.versions import not_released
from apps.tenancy.actors import Actor
from apps.tenancy.groups import present_groups
from apps.tenancy.roles import Action


def draft_run(actor: Actor, labels: Labels, request: Any, **fields: Any) -> Run:
    """A run that is not saved yet. `request` is what a repeat of its idempotency key must equal."""
    run = with_salt(
        Run(
            workspace_id=actor.workspace.id,
            tenant_id=actor.workspace.tenant_id,
            principal_id=actor.user_id,
            principal=actor.email,
            api_key_id=actor.api_key_id,
            key_line=actor.key_line,
            idempotency_key=labels.idempotency_key,
            end_user=labels.end_user,
            cost_center=actor.cost_center,
            groups=present_groups(actor),
            tags=list(labels.tags),
            conversation_budget=labels.budget,
            metadata=redact(labels.metadata),
            trace_id=request_context.trace_id.get() or os.urandom(16).hex(),
            parent_span_id=request_context.span_id.get(),
            request_id=request_context.request_id.get(),
            door=request_context.source.get(),
            **fields,
        )
    )
    run.lineage = run.subject_id or ""
    run.request_hash = content.fingerprint(run, request)
    return run


def with_salt(run: Run) -> Run:
    run.salt = os.urandom(32)
    run.sealed_salt = keyring.encrypt(run.salt, owner=run.id)
    return run


def earlier_run(actor: Actor, labels: Labels, request: Any) -> Run | None:
    """The run that this principal already started with this idempotency key."""
    if not labels.idempotency_key:
        return None
    own, key = Run.objects.filter(principal_id=actor.user_id), labels.idempotency_key
    run = own.filter(idempotency_key__in=[key, erased_key(key)]).first()
    if run is None:
        return None
    is_same = run.request_hash == content.fingerprint(run, request) and not labels.is_for_another_than(run)
    if not (_may_reuse(actor, run) and is_same):
        raise SoitError(
            Code.IDEMPOTENCY_MISMATCH,
            "This Idempotency-Key was used for a different request. Use a new key for a new request.",
            {"field": "Idempotency-Key", "run_id": run.id},
        )
    run.is_repeat = True
    return run


def was_forwarded_and_erased(key: str) -> bool:
    """Whether an upstream has had this key from a run whose unique constraint no longer covers it."""
    return Run.objects.filter(forwards_key=True, idempotency_key=erased_key(key)).exists()


def _may_reuse(actor: Actor, run: Run) -> bool:
    """An API key that may read only its own runs must not reach its owner's other runs."""
    return actor.in_scope(Action.READ) or run.key_line == actor.key_line


def queue(
    run: Run, run_input: Any, deadline_seconds: float | None = None, brought: dict[str, Any] | None = None
) -> Commit:
    """The commit that creates a run, with all that is pinned for it, and wakes a worker."""
    if run.version is not None and run.version.is_held and not run.sandbox:
        raise not_released(run.version, "it runs only in a sandbox")
    # A large input is stored in a file.
    work.require_results()
    # A retry or a replay sees the history that its source saw.
    run.began_untrusted |= bool(run.source and run.source.began_untrusted)
    if run.thread is not None and run.source is None:
        run.began_untrusted |= run.thread.runs.filter(untrusted=True).exists()
    run.untrusted = run.began_untrusted
    commit = Commit(run)
    commit.keep(run_input, "input", run)
    to_pin = {**_pin(run), **brought} if brought else _pin(run)
    pinned = content.keep(run, to_pin, "run-pinned")
    commit.add(*pinned.rows)
    if run.source is not None and not run.depth:
        reuses_steps = run.origin != Origin.LIVE or run.from_step
        only = None if reuses_steps else run_files.references_in([run_input, to_pin])
        commit.add(*run_files.copies_for(run, run.source, only))
    limits = deadline_seconds, run.version.spec.get("deadline_seconds") if run.version else None
    deadlines = [run.deadline_at, *(run.created_at + timedelta(seconds=limit) for limit in limits if limit)]
    commit.set(
        run, pinned_digest=pinned.digest, due_at=Now(), deadline_at=min(filter(None, deadlines), default=None)
    )
    commit.event(run)
    return commit


def _pin(run: Run) -> Any:
    if (source := run.source) is None or not source.pinned_digest:
        return executors.for_run(run).pin(run, None)
    earlier = content.Contents([source], [source.pinned_digest]).value(source.id, source.pinned_digest)
    # A retry or a recorded replay of the same version must make exactly the recorded requests.
    is_faithful = run.origin in (Origin.RETRY, Origin.RECORDED) and run.version_id == source.version_id
    return earlier if is_faithful else executors.for_run(run).pin(run, earlier)


def checked_input(run: Run, given: Any) -> Any:
    try:
        return executors.for_run(run).read_input(run, given)
    except Invalid as error:
        raise error.under("input") from None
