"""Where each argument of a call that awaits approval came from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from apps.approvals.models import Approval
from apps.core.data.text import clip
from apps.history.ledger_past import LedgerPast
from apps.history.passages import excerpt_of, leaves_of
from apps.history.provenance import Trace
from apps.ledger.access import readings
from apps.ledger.access.runs import readable_runs
from apps.policy.models import Revision
from apps.policy.past import Question, Unavailable
from apps.policy.recorded_calls import as_short_text
from apps.tenancy.actors import Actor
from apps.tenancy.models import TENANT_PREFIX

MOST_VALUES = 50


@dataclass(frozen=True)
class TracedArgument:
    #: Of the argument that it is, or is in.
    name: str
    #: Such as `to[0]`.
    path: str
    value: str
    #: The rules that asked for the approval read it.
    matters: bool
    #: None if the conversation cannot be read.
    provenance: str | None
    source: str
    #: The text before the value, the value, and the text after. None if the reader may not see it.
    excerpt: tuple[str, str, str] | None

    @property
    def passage(self) -> str | None:
        return "".join(self.excerpt) if self.excerpt else None


def conditions_behind(approval: Approval) -> list[str]:
    """The conditions of the rules that asked, as they were then."""
    asking = {requirement["rule"] for requirement in approval.requirements}
    documents = Revision.objects.filter(number=approval.revision).values_list("document", flat=True)
    return [
        rule["when"]
        for document in documents
        for prefix, section in (("", "rules"), (TENANT_PREFIX, "tenant_rules"))
        for rule in document.get(section, ())
        if prefix + rule["name"] in asking
    ]


def traced_arguments(
    actor: Actor,
    approval: Approval,
    arguments: dict[str, Any],
    mattering: Sequence[str],
    *,
    is_approver: bool,
) -> list[TracedArgument]:
    """Those that matter come first. Only an approver sees passages of runs that they may not read."""
    names = sorted(arguments, key=lambda name: name not in mattering)
    every = ((name, *leaf) for name in names for leaf in leaves_of(arguments[name], name))
    leaves, traces = list(islice(every, MOST_VALUES)), dict[int, Trace]()
    past = LedgerPast(Question(approval.run, until=approval.created_at))
    with suppress(Unavailable):
        for place, (_, _, value) in enumerate(leaves):
            traces[place] = past.trace(value)
    run_ids = {trace.passage.run_id for trace in traces.values() if trace.passage}
    if not is_approver:
        run_ids = set(readable_runs(actor).filter(id__in=run_ids).values_list("id", flat=True))
    readings.record_ids(actor, run_ids, readings.Via.APPROVAL)

    def traced(place: int, name: str, path: str, value: Any) -> TracedArgument:
        origin, passage = traces.get(place, (None, None))
        passage = passage if passage and passage.run_id in run_ids else None
        return TracedArgument(
            name=name,
            path=clip(path, 200),
            value=as_short_text(value),
            matters=name in mattering,
            provenance=origin,
            source=passage.source if passage else "",
            excerpt=excerpt_of(passage, value) if passage else None,
        )

    return [traced(place, *leaf) for place, leaf in enumerate(leaves)]
