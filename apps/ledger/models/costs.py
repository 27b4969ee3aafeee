"""What each attempt cost, and the daily sums of that."""

from decimal import Decimal
from typing import Any, Self

from django.db import models
from django.db.models import F, Q

from apps.core.data import money
from apps.core.data.canonical import digest
from apps.ledger.models.runs import Run, Step
from apps.ledger.models.subjects import Thread
from apps.tenancy.models import Scoped


class CostEntry(Scoped):
    """One attempt's cost. A null amount is an unknown price, which is never the same as free."""

    id_prefix = "cost"

    run = models.ForeignKey(Run, models.PROTECT, related_name="costs")
    step = models.ForeignKey(Step, models.PROTECT, related_name="costs", db_index=False)
    attempt = models.PositiveIntegerField()
    source = models.CharField(max_length=254)
    source_kind = models.CharField(max_length=16)
    billing_basis = models.CharField(max_length=16)
    amount = models.DecimalField(max_digits=28, decimal_places=money.PLACES, null=True)
    currency = models.CharField(max_length=3, default=money.CURRENCY)
    estimated = models.BooleanField(default=False)
    quantities = models.JSONField(default=dict)
    price = models.JSONField(null=True)

    class Meta(Scoped.Meta):
        verbose_name_plural = "cost entries"
        constraints = [models.UniqueConstraint(fields=["step", "attempt"], name="one_cost_per_attempt")]


#: The columns of `Spend` that add up.
SUMS = ("calls", "tokens", "amount", "reserved_tokens", "reserved")


def dollars(**options: Any) -> "models.DecimalField[Any, Any]":
    return models.DecimalField(max_digits=28, decimal_places=money.PLACES, default=0, **options)


class Spend(Scoped):
    """One day's use of one target by one caller. Budgets and daily limits add these up.

    Rows are kept even with no budget or limit, so a new one is exact at once. Each process has its own rows,
    so a process that stalls in mid-commit blocks no other.
    """

    id_prefix = "spd"

    key = models.CharField(max_length=64, unique=True)
    #: The UTC date on which the attempt was admitted.
    day = models.DateField()
    principal_id = models.CharField(max_length=40)
    key_line = models.CharField(max_length=40, blank=True)
    lineage = models.TextField(blank=True)
    target = models.CharField(max_length=254)
    end_user_digest = models.CharField(max_length=32, blank=True, db_default="", default="")
    cost_center = models.CharField(max_length=64, blank=True, db_default="", default="")
    #: Each name stands between commas, as in ",red,blue,".
    groups = models.TextField(blank=True, db_default="", default="")
    tags = models.TextField(blank=True, db_default="", default="")

    calls = models.BigIntegerField(default=0)
    tokens = models.BigIntegerField(default=0)
    amount = dollars()
    reserved_tokens = models.BigIntegerField(default=0)
    reserved = dollars()

    #: How much of each sum is already in the counters. Only `policy.counters` changes these.
    counted_calls = models.BigIntegerField(default=0, db_default=0)
    counted_tokens = models.BigIntegerField(default=0, db_default=0)
    counted_amount = dollars(db_default=0)
    counted_reserved_tokens = models.BigIntegerField(default=0, db_default=0)
    counted_reserved = dollars(db_default=0)
    #: Whether the counters lack some of this row. The database computes it, so no writer can forget to.
    is_pending = models.GeneratedField(
        expression=~Q(*((name, F(f"counted_{name}")) for name in SUMS)),  # type: ignore[arg-type]
        output_field=models.BooleanField(),
        db_persist=True,
    )

    class Meta(Scoped.Meta):
        indexes = [
            models.Index(fields=["workspace", "day"]),
            models.Index(fields=["workspace", "day"], condition=Q(is_pending=True), name="pending_spend"),
        ]


class TreeSpend(Scoped):
    """What the runs of one lineage have spent and reserved in one tree. Budgets for each run add these up.

    A direct call has none. It has no children and few attempts, so its own costs are added up instead.
    """

    id_prefix = "tsp"

    key = models.CharField(max_length=64, unique=True)
    root = models.ForeignKey(Run, models.CASCADE, related_name="+")
    lineage = models.TextField()
    amount = dollars()
    reserved = dollars()


class ConversationSpend(Scoped):
    """What one key's runs of one lineage have spent and reserved in a conversation.

    The call that opens a conversation with no name has none, since most such calls stay alone. Its own costs
    are added up instead.
    """

    id_prefix = "csp"

    key = models.CharField(max_length=64, unique=True)
    conversation = models.ForeignKey(Thread, models.CASCADE, related_name="+")
    key_line = models.CharField(max_length=40, blank=True)
    lineage = models.TextField(blank=True)
    amount = dollars()
    reserved = dollars()

    @classmethod
    def of(cls, run: Run, amount: Decimal = Decimal(0), reserved: Decimal = Decimal(0)) -> Self:
        """An unsaved row, with the key of the one that the run adds to."""
        return cls(
            key=digest([run.spending_thread_id, run.key_line, run.lineage]),
            workspace_id=run.workspace_id,
            conversation_id=run.spending_thread_id,
            key_line=run.key_line,
            lineage=run.lineage,
            amount=amount,
            reserved=reserved,
        )
