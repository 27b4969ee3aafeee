"""Starts a run for a caller, at most once for each idempotency key."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

from django.db import IntegrityError

from apps.core.bounded import work
from apps.core.errors import Code, SoitError, not_found
from apps.core.ids import is_id
from apps.ledger.access import rights
from apps.ledger.conversations import share_thread
from apps.ledger.labels import Labels
from apps.ledger.models import TRIAL, Content, Level, Run, Subject, SubjectVersion, Thread
from apps.ledger.storage import content
from apps.ledger.storage.run_files import ATTACHMENTS, File
from apps.ledger.subjects.versions import find_version, require_to_try
from apps.ledger.worker.run_queue import checked_input, draft_run, earlier_run, queue
from apps.tenancy.actors import Actor
from apps.tenancy.groups import present_groups
from apps.tenancy.roles import Action


def start_once(actor: Actor, labels: Labels, request: Any, create: Callable[[], Run]) -> Run:
    """Calls `create` in a transaction, unless the idempotency key already has a run."""
    if (run := earlier_run(actor, labels, request)) is not None:
        return run
    # A snapshot that is loaded in the transaction could not be kept.
    present_groups(actor)
    try:
        return work.atomic(create)()
    except (IntegrityError, SoitError):
        # The same key may have arrived twice at once.
        if (run := earlier_run(actor, labels, request)) is None:
            raise
        return run


def start_run(
    actor: Actor,
    subject: Subject,
    run_input: Any,
    labels: Labels,
    *,
    version: int | SubjectVersion | None = None,
    thread: str | None = None,
    sandbox: bool = False,
    deadline_seconds: float | None = None,
    brought: dict[str, Any] | None = None,
    is_untrusted: bool = False,
    is_withheld: bool = False,
    attachments: Sequence[File] = (),
) -> Run:
    """Queues a run of a subject, or returns the run that already has the idempotency key.

    `thread` continues a conversation, "" starts one, and None runs outside any. `brought` is extra data to
    pin for the executor.
    """
    rights.require(actor, subject, Level.RUN)
    asked = version.digest if isinstance(version, SubjectVersion) else version
    request = [subject.id, run_input, asked, thread, sandbox, deadline_seconds]
    if attachments:
        request.append([[one.name, one.media_type, sha256(one.data).hexdigest()] for one in attachments])
        brought = {**(brought or {}), ATTACHMENTS: [one.reference for one in attachments]}

    def create() -> Run:
        run = draft_run(actor, labels, request, mode=subject.kind, name=subject.name, subject=subject)
        run.version = version if isinstance(version, SubjectVersion) else find_version(subject, version)
        require_to_try(actor, run.version)
        run.sandbox = sandbox
        run.began_untrusted, run.is_withheld = is_untrusted or bool(attachments), is_withheld
        run.thread = None if thread is None else _join_thread(actor, subject, thread)
        if thread and run.thread is not None:
            _require_same_kind(run.thread, is_trial=run.version.number == TRIAL)
        if labels.thread:
            share_thread(run, labels.thread)
        commit = queue(run, checked_input(run, run_input), deadline_seconds, brought)
        commit.keep_files(attachments, brought)
        commit.apply()
        run.is_fresh, run.fresh_contents = True, commit.added(Content)
        return run

    return start_once(actor, labels, request, create)


def was_started_with(run: Run, run_input: Any) -> bool:
    """Whether `start_run` started the run with this input and no options.

    It compares hashes, and reads no stored content.
    """
    return run.request_hash == content.fingerprint(run, [run.subject_id, run_input, None, None, False, None])


def _require_same_kind(thread: Thread, *, is_trial: bool) -> None:
    """Keeps a draft out of a real chat, whose agent would remember writes that were never sent."""
    first = thread.runs.order_by("id").values_list("version__number", flat=True).first()
    if first is not None and (first == TRIAL) != is_trial:
        message = (
            f"This thread is with {'a published version' if is_trial else 'the draft'}. Start a new thread."
        )
        raise SoitError(Code.CONFLICT, message, {"field": "thread_id"})


def _join_thread(actor: Actor, subject: Subject, name: str) -> Thread:
    mine: dict[str, Any] = {"principal_id": actor.user_id, "subject": subject}
    threads = Thread.objects.select_for_update(no_key=True)
    if not name:
        thread = Thread(**mine)
        thread.name = thread.id
        thread.save(force_insert=True)
        return thread
    if not (is_id(name) and name.startswith(f"{Thread.id_prefix}_")):
        thread, _ = threads.get_or_create(name=name, **mine)
    elif (found := threads.filter(id=name, deleted_at=None, **mine).first()) is not None:
        thread = found
    else:
        raise not_found("thread", name)
    if not actor.in_scope(Action.READ) and thread.runs.exclude(key_line=actor.key_line).exists():
        message = "This thread has runs that this key may not read. Start a new thread."
        raise SoitError(Code.FORBIDDEN, message, {"field": "thread_id"})
    if busy := thread.runs.filter(ended_at=None).first():
        raise SoitError(
            Code.CONFLICT,
            "The last run of this thread has not ended. Wait for it, cancel it, or start a new thread.",
            {"field": "thread_id", "run_id": busy.id},
        )
    return thread
