"""Chooses the deployment for each attempt of a model call, and keeps track of how it fared."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from django.utils import timezone

from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.outcomes import AttemptResult
from apps.policy.deployments import Deployment
from apps.ports import health, retries
from apps.ports.clearance import Clearance, Outdated
from apps.ports.targets import Call, Failure, Reply, Target
from apps.tenancy.models import Workspace


class Routing:
    """One step's way through its target's deployments. It does nothing for a target that has none."""

    def __init__(self, recorder: CallRecorder, call: Call) -> None:
        self._recorder, self._call = recorder, call
        #: As of the last pass through the gates.
        self._has_fallback = self._shows_health = False
        self._deployments: Sequence[Deployment] = ()
        self._chosen: Deployment | None = None
        self._probe: health.Probe | None = None
        #: What each deployment has refused, by its key. The next attempt there does without that.
        self._adjustments: dict[str, frozenset[str]] = {}
        self._stays = False
        #: The same call, whose target is the one for its next attempt.
        self.call = replace(call, resolve=self._resolve)

    def _resolve(self, workspace: Workspace, ref: str) -> Target:
        target = self._call.resolve(workspace, ref)
        self._deployments = target.deployments_for(self._call)
        self._chosen = self._choice()
        adjustments = self._adjustments.get(self._chosen.key if self._chosen else "", frozenset())
        call = replace(self._call, adjustments=adjustments) if adjustments else self._call
        return (target.at(self._chosen) if self._chosen else target).for_protocol(call)

    @property
    def _is_watched(self) -> bool:
        """A deployment is rested only if there is somewhere else to go."""
        return len(self._deployments) > 1 or bool(self._call.later_fallbacks and self._deployments)

    def _choice(self) -> Deployment | None:
        if len(self._deployments) < 2:
            return next(iter(self._deployments), None)
        if self._stays and self._chosen in self._deployments:
            return self._chosen
        run, tried, refusing = self._recorder.run, self._tried, self._refusing
        conversation = run.spending_thread_id or run.root_id or run.id
        return min(
            self._deployments,
            key=lambda one: (
                one.name in refusing,
                health.is_resting(one),
                tried.count(one.name),
                distance(conversation, one),
            ),
        )

    @property
    def _tried(self) -> list[str]:
        return [attempt.get("deployment", "") for attempt in self._recorder.step.attempts]

    @property
    def _refusing(self) -> list[str]:
        """The deployments that have turned this call down for good."""
        attempts = self._recorder.step.attempts
        last_outcomes = {attempt.get("deployment", ""): attempt.get("outcome") for attempt in attempts}
        return [name for name, outcome in last_outcomes.items() if outcome == AttemptResult.REJECTED]

    async def confirm(self, clearance: Clearance) -> None:
        """Raises `Outdated` if another deployment should be chosen."""
        self._shows_health = clearance.target.shows_health
        self._has_fallback = clearance.has_fallback and self._shows_health
        if self._chosen is None or not self._is_watched:
            return
        await health.refresh()
        if self._choice() != self._chosen:
            raise Outdated
        is_due = health.rest_of(self._chosen) is not None and not health.is_resting(self._chosen)
        if is_due and self._shows_health:
            self._probe = await health.claim_probe(self._chosen, clearance.target.timeout_seconds)
            if self._probe is None:
                raise Outdated

    def reason_to_skip(self) -> SoitError | None:
        """Why the call should go straight to its fallback, if it should."""
        if self._probe or not (self._has_fallback and self._are_all_resting):
            return None
        until = min(filter(None, map(health.rest_of, self._deployments)))
        message = f"{self._call.ref} is resting after failures, so it was not asked. Try again later."
        seconds = max(1, math.ceil((until - timezone.now()).total_seconds()))
        return SoitError(
            Code.PROVIDER_ERROR, message, {"amounts_to": 503, "resting": True, "retry_after": seconds}
        )

    @property
    def _are_all_resting(self) -> bool:
        return bool(self._deployments) and all(map(health.is_resting, self._deployments))

    async def note(self, answer: Reply | Failure) -> None:
        # Health only changes timing, so an outage must not keep the attempt's end from being recorded.
        with suppress(*outages.ERRORS):
            await self._note(answer)

    async def _note(self, answer: Reply | Failure) -> None:
        chosen = self._chosen
        self._stays = isinstance(answer, Failure) and bool(answer.adjustment)
        if isinstance(answer, Failure) and answer.adjustment:
            key = chosen.key if chosen else ""
            self._adjustments[key] = self._adjustments.get(key, frozenset()) | {answer.adjustment}
        if chosen is None or not (self._is_watched and self._shows_health):
            return
        if isinstance(answer, Reply):
            # An answer to a request that left before a rest began says nothing about now.
            if self._probe or not health.is_resting(chosen) or self._are_all_resting:
                await health.note_answer(chosen)
        elif reason := _sign_of_sickness(answer, chosen):
            await health.note_failure(chosen, reason, answer.retry_after, is_probe=self._probe is not None)
        else:
            return
        self._probe = None

    async def release(self) -> None:
        """Gives up a probe that was not made, or that showed nothing."""
        if (probe := self._probe) is not None:
            self._probe = None
            with suppress(*outages.ERRORS):
                await health.release(probe)

    def moves_on_after(self, failure: Failure) -> bool:
        """Whether a deployment that has not been tried can take the next attempt, at once."""
        tried = self._tried
        others = (one for one in self._deployments if one.name not in tried and one != self._chosen)
        return retries.is_providers_fault(failure.error) and not all(map(health.is_resting, others))

    def can_retry_elsewhere(self, failure: Failure) -> bool:
        """Whether this deployment's refusal, or its wish for a long wait, need not end the call."""
        refusing = self._refusing
        others = (one for one in self._deployments if one.name not in refusing and one != self._chosen)
        return retries.is_providers_fault(failure.error) and not all(map(health.is_resting, others))

    @property
    def gives_way_to_a_fallback(self) -> bool:
        return self._has_fallback and self._are_all_resting


_REASONS = {AttemptResult.UNSENT: "It could not be reached", AttemptResult.UNKNOWN: "It gave no whole answer"}


def _sign_of_sickness(failure: Failure, deployment: Deployment) -> str:
    """What to tell an owner, or "" if one caller's request could have caused the failure."""
    details = failure.error.details
    status = details.get("amounts_to", details.get("status"))
    is_mistyped = deployment.matched and status == HTTPStatus.NOT_FOUND
    if (
        not retries.is_providers_fault(failure.error)
        or failure.adjustment
        or failure.is_about_this_request
        or is_mistyped
    ):
        return ""
    return f"It answered {status}" if status else _REASONS.get(failure.ending, "Its answer was an error")


def distance(conversation: str, deployment: Deployment) -> float:
    """Weighted rendezvous hashing: a conversation goes to the nearest deployment, in every process.

    When one is added, removed or rested, only its own conversations move.
    """
    if not deployment.weight:
        return math.inf
    digest = hashlib.blake2b(f"{conversation} {deployment.key}".encode(), digest_size=6).digest()
    return -math.log((int.from_bytes(digest) + 1) / 2**48) / deployment.weight
