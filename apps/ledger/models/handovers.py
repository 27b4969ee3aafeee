"""Tool calls that a client runs itself: to whom each went, and what the client said of it afterwards."""

from django.db import models

from apps.ledger.models.calls import LateRecord, ToolCall
from apps.ledger.models.keys import unindexed_workspace
from apps.ledger.models.runs import Run
from apps.tenancy.models import Scoped


class Handover(Scoped):
    """Ties a client's tool call to the model's answer that has it, or to the program that asked about it.

    A call that waited for approval has a second one if the model made it again in a later answer.
    """

    id_prefix = "hnd"

    workspace = unindexed_workspace()
    tool_call = models.ForeignKey(ToolCall, models.PROTECT, related_name="handovers")
    #: The model call's run, which retention may remove first, and the call's place among those in its answer.
    answer_run_id = models.CharField(max_length=40, blank=True)
    position = models.PositiveSmallIntegerField(default=0)
    #: A digest of the id that the provider gave the call.
    call_id_digest = models.BigIntegerField(null=True)
    is_permitted = models.BooleanField(default=False)
    #: A digest of the idempotency key under which a hook or a program was authorised to make the call.
    claim = models.CharField(max_length=64, blank=True)
    #: For a write whose client has promised a report, when it is in doubt without one.
    report_by = models.DateTimeField(null=True)

    #: The seconds from being permitted to `report_by`. With None, no report is awaited.
    report_within: float | None = None
    #: What `claim` becomes if the call is permitted.
    wanted_claim = ""

    class Meta(Scoped.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["answer_run_id", "position"],
                condition=~models.Q(answer_run_id=""),
                name="one_handover_for_a_place",
            ),
            models.UniqueConstraint(
                fields=["claim"], condition=~models.Q(claim=""), name="one_call_for_a_claim"
            ),
        ]
        indexes = [
            models.Index(
                fields=["report_by"], condition=models.Q(report_by__isnull=False), name="handover_awaited"
            ),
        ]

    @classmethod
    def in_answers(cls) -> models.QuerySet["Handover"]:
        """Start here to look for an answer's handovers, or the database cannot use their index."""
        return cls.objects.filter(~models.Q(answer_run_id=""))


class Report(LateRecord):
    """The outcome of a call that a client ran, in the client's own words."""

    id_prefix = "rep"

    workspace = unindexed_workspace()
    #: `succeeded` or `failed`.
    status = models.CharField(max_length=16)
    #: If the result came in a model request: that run, the index of the request's part, and the result's
    #: index in the part. It is read from there, so `digest` is empty.
    request_run_id = models.CharField(max_length=40, blank=True)
    part = models.PositiveIntegerField(default=0)
    position = models.PositiveIntegerField(default=0)


class DeliveredAnswer(Scoped):
    """A model's answer as its client got it, if a call was taken out. The run's output is the model's."""

    id_prefix = "dan"

    run = models.OneToOneField(Run, models.PROTECT, related_name="+")
    #: The digest of the answer, which is stored with the run's content.
    digest = models.CharField(max_length=64)
