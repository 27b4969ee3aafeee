from typing import Any, ClassVar, Self

from django.db import models

from apps.core.crypto.fields import EncryptedText, SearchableText
from apps.core.data import money
from apps.core.models import JSONText, Row
from apps.core.scope import ScopedManager, claim_for_scope
from apps.ledger.models import Run
from apps.tenancy.models import Scoped


class WorkspaceOrInstanceRow(Row):
    """A row that belongs to a workspace or to the instance, which has its own log for account events."""

    workspace_id = models.CharField(max_length=40)

    objects: ClassVar[ScopedManager[Self]] = ScopedManager()

    class Meta:
        abstract = True
        base_manager_name = "objects"

    def save(self, **kwargs: Any) -> None:
        claim_for_scope(self)
        super().save(**kwargs)


class Log(WorkspaceOrInstanceRow):
    """A Merkle log of sealed records. Lock this row before adding leaves."""

    id_prefix = "log"

    size = models.PositiveBigIntegerField(default=0)
    #: The latest signed checkpoint.
    checkpoint = models.TextField()
    signed_at = models.DateTimeField()
    #: A digest of the keys that signed it.
    signers = models.CharField(max_length=64)
    #: Its size when a checkpoint was last sent to webhooks.
    announced_size = models.PositiveBigIntegerField(default=0)
    #: Why sealing has stopped, or empty if it has not.
    fault = models.TextField(blank=True)
    #: When a new log took its place.
    closed_at = models.DateTimeField(null=True)

    class Meta(WorkspaceOrInstanceRow.Meta):
        verbose_name = verbose_name_plural = "seal"
        constraints = [
            models.UniqueConstraint(
                fields=["workspace_id"], condition=models.Q(closed_at=None), name="one_open_log"
            )
        ]

    def __str__(self) -> str:
        return self.origin

    @property
    def origin(self) -> str:
        return f"soit/{self.workspace_id}/{self.id}"


class Leaf(WorkspaceOrInstanceRow):
    """One sealed record. It shares the record's id and outlives it. `created_at` is the time of sealing."""

    log = models.ForeignKey(Log, models.PROTECT, related_name="leaves", db_index=False)
    index = models.PositiveBigIntegerField()
    digest = models.CharField(max_length=64)
    #: How many rows the record was made of.
    parts = models.PositiveIntegerField()
    #: The salted digest of the record's erasable texts.
    content_digest = models.CharField(max_length=64, blank=True)
    #: The version of `seal.shapes` in which the record was sealed.
    version = models.PositiveSmallIntegerField(default=1)
    #: From version 2: the salted digest of the record's labels and error texts, and that salt.
    labels_digest = models.CharField(max_length=64, blank=True, default="")
    labels_salt = EncryptedText(blank=True, default="")
    #: The leaf's hash, followed by the hash of each complete subtree that ends with this leaf.
    hashes = models.BinaryField()
    #: Tombstone ids. They prove nothing alone: the sealed tombstone must also name the record.
    erased_by = models.CharField(max_length=40, blank=True)
    labels_erased_by = models.CharField(max_length=40, blank=True, default="")
    removed_by = models.CharField(max_length=40, blank=True)

    class Meta(WorkspaceOrInstanceRow.Meta):
        constraints = [models.UniqueConstraint(fields=["log", "index"], name="one_leaf")]


class Unsealed(WorkspaceOrInstanceRow):
    """A record queued for the sealer, under the record's id. A trigger adds it in the record's commit."""

    class Meta(WorkspaceOrInstanceRow.Meta):
        indexes = [models.Index(fields=["workspace_id", "created_at"])]


class Tombstone(WorkspaceOrInstanceRow):
    """Lists what retention or an erasure deleted. It is sealed in the same commit as the deletion."""

    id_prefix = "tmb"

    class Taken(models.TextChoices):
        CONTENT = "content"
        LABELS = "labels"
        RECORDS = "records"

    taken = models.CharField(max_length=16, choices=Taken)
    #: The setting, such as `content_days=2`, or an erasure's id.
    reason = models.CharField(max_length=64)
    record_ids = JSONText()


class Retention(Scoped):
    """A workspace's retention periods. A workspace without this row keeps everything."""

    id_prefix = "ret"

    content_days = models.PositiveIntegerField(null=True)
    records_days = models.PositiveIntegerField(null=True)
    content_free = models.BooleanField(default=False)
    grace_seconds = models.PositiveIntegerField()
    #: For a tenant's periods: no workspace's `records_days` counts as less than this.
    min_records_days = models.PositiveIntegerField(null=True)

    class Meta(Scoped.Meta):
        verbose_name_plural = "retention"
        constraints = [models.UniqueConstraint(fields=["workspace"], name="one_retention")]

    def __str__(self) -> str:
        return "retention"


class Erasure(Scoped):
    """A request to erase the content of one run, or of all the runs that one person had started by then."""

    id_prefix = "ers"

    run_id = models.CharField("run", max_length=40, blank=True)
    member = models.CharField(max_length=254, blank=True)
    member_id = models.CharField(max_length=40, blank=True)
    #: Once the erasure is done, their pseudonym.
    end_user = SearchableText(blank=True)
    #: The key of its pseudonyms. It is dropped at the end, so that nobody can test a guess against them.
    salt = EncryptedText(blank=True, default="")
    asked_by = models.CharField(max_length=254)
    erased_runs = models.PositiveIntegerField(default=0)
    #: How many `runs` it found, and how many `labels`, `notes` and `cases` it erased. `kept_runs` and
    #: `kept_events` count the records that were sealed with their labels in them.
    counts = models.JSONField(default=dict)
    #: The ids of some runs: `waiting` ones, `kept` ones, and `near` ones, whose end user is spelled alike.
    examples = models.JSONField(default=dict)
    #: How many runs the last pass could not erase, because they were still needed.
    waiting_runs = models.PositiveIntegerField(default=0)
    finished_at = models.DateTimeField("finished", null=True)

    class Meta(Scoped.Meta):
        indexes = [models.Index(fields=["id"], condition=models.Q(finished_at=None), name="erasure_open")]

    def __str__(self) -> str:
        return self.end_user or self.audit_name

    @property
    def audit_name(self) -> str:
        return self.run_id or self.member or "an end user"

    @property
    def nothing_matched(self) -> bool:
        return self.finished_at is not None and self.counts.get("runs") == 0

    @property
    def status(self) -> str:
        return "done" if self.finished_at else "waiting" if self.waiting_runs else "queued"


class Tally(WorkspaceOrInstanceRow):
    """A rollup: the counts of one time bucket for one kind of run. Its id is a digest of its key columns."""

    #: The bucket's length, in seconds.
    grain = models.PositiveIntegerField()
    start = models.DateTimeField()
    #: If false, the row sums over all principals and API keys.
    is_detailed = models.BooleanField()
    sandbox = models.BooleanField()
    lineage = models.TextField(blank=True)
    door = models.CharField(max_length=16)
    principal_id = models.CharField(max_length=40, blank=True)
    key_line = models.CharField(max_length=40, blank=True)
    groups = models.TextField(blank=True, default="", db_default="")
    cost_center = models.CharField(max_length=64, blank=True, default="", db_default="")
    #: Empty for whole runs.
    target = models.CharField(max_length=254, blank=True)
    counts = JSONText()

    class Meta(WorkspaceOrInstanceRow.Meta):
        indexes = [models.Index(fields=["workspace_id", "grain", "is_detailed", "start"])]


class CostSum(Scoped):
    """The sum of one day's or month's costs that have the same stamps. It outlasts the costs' own records.

    Several rows may have the same stamps, so readers always add them up.
    """

    id_prefix = "csm"

    class Kind(models.IntegerChoices):
        """A cost with an end user is in two rows, so that only a query about end users reads one for each."""

        NO_END_USER = 0
        ALL_END_USERS = 1
        ONE_END_USER = 2

    kind = models.PositiveSmallIntegerField(choices=Kind)
    is_month = models.BooleanField()
    #: The UTC date, or the first of the month.
    day = models.DateField()
    source = models.CharField(max_length=254)
    source_kind = models.CharField(max_length=16)

    # These are copied from the costs' runs.
    sandbox = models.BooleanField()
    lineage = models.TextField(blank=True)
    door = models.CharField(max_length=16)
    principal_id = models.CharField(max_length=40)
    principal = models.CharField(max_length=254)
    key_line = models.CharField(max_length=40, blank=True)
    cost_center = models.CharField(max_length=64, blank=True)
    groups = JSONText()
    tags = JSONText()
    end_user = SearchableText(blank=True)

    amount = models.DecimalField(max_digits=38, decimal_places=money.PLACES)
    entries = models.BigIntegerField()
    unpriced = models.BigIntegerField()

    class Meta(Scoped.Meta):
        indexes = [
            models.Index(fields=["workspace", "kind", "is_month", "day"], name="cost_sum_by_day"),
            models.Index(
                fields=["end_user", "day"], condition=~models.Q(end_user=""), name="cost_sum_by_end_user"
            ),
        ]


class Statement(Scoped):
    """A closed month's costs. In a management workspace, they are the whole tenant's. It never changes."""

    id_prefix = "stm"

    #: Such as 2026-03.
    month = models.CharField(max_length=7)
    total = models.CharField(max_length=40)
    lines = JSONText()
    #: Kept as it was first written, so that no later release changes a byte of it.
    csv = models.TextField()
    #: How many entries this statement and all earlier ones have charged, by the month of their date.
    charged = JSONText()

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["workspace", "month"], name="one_statement")]

    def __str__(self) -> str:
        return self.month


class RunIndex(Scoped):
    """A workspace's index of the runs that have ended, and how far it has followed the seal's logs."""

    id_prefix = "rix"

    #: Stands for the workspace in the index's other tables, in far fewer bytes than its id.
    number = models.PositiveIntegerField(unique=True)
    log_id = models.CharField(max_length=40, blank=True)
    position = models.PositiveBigIntegerField(default=0)
    #: How many runs it has numbered.
    size = models.PositiveBigIntegerField(default=0)
    #: Over the runs whose records are kept: `runs`, `tokens`, `unpriced`, and `cost` as in `IndexedRun`.
    sums = JSONText(default=dict)

    class Meta(Scoped.Meta):
        verbose_name_plural = "run indexes"
        constraints = [models.UniqueConstraint(fields=["workspace"], name="one_run_index")]

    @property
    def numbers(self) -> range:
        """The numbers of its runs. No block of postings has those of two workspaces."""
        return range(self.number << 36, (self.number << 36) + self.size)


class IndexedRun(models.Model):
    """A run's entry in its workspace's index. It has no workspace column, so reach it through its run."""

    SORTS = ("cost", "duration", "tokens")

    number = models.BigIntegerField(primary_key=True)
    run = models.OneToOneField(Run, models.DO_NOTHING, related_name="indexed", db_constraint=False)
    index_number = models.PositiveIntegerField()
    #: The run's own, so that one agent's runs can be read in order. A direct call has none.
    subject_id = models.CharField(max_length=40, null=True)  # noqa: DJ001
    #: With its children's, in the smallest unit of `money`.
    cost = models.BigIntegerField()
    #: In milliseconds.
    duration = models.BigIntegerField()
    tokens = models.BigIntegerField()
    #: The keyed digests of its terms, by which an erasure finds its postings.
    keys = models.BinaryField()
    #: The same for the terms that filters and sorts use, which outlast its content.
    fact_keys = models.BinaryField(default=b"")

    class Meta:
        indexes = [
            models.Index(fields=["index_number", column, "number"], name=f"indexed_run_by_{column}")
            for column in ("cost", "duration", "tokens")
        ] + [
            models.Index(
                fields=["subject_id", column, "number"],
                condition=models.Q(subject_id__isnull=False),
                name=f"subjects_run_by_{column}",
            )
            for column in ("cost", "duration", "tokens")
        ]


class RunPosting(models.Model):
    """The runs in one block that have one term. The term is hashed with its workspace's key.

    A row with a negative term is one of `index.slowest`.
    """

    #: The block comes first, so that new runs touch only the end of the table.
    pk = models.CompositePrimaryKey("block", "term")
    block = models.BigIntegerField()
    term = models.BigIntegerField()
    positions = models.BinaryField()


class RunBlock(models.Model):
    """What the runs in one block of an index span."""

    block = models.BigIntegerField(primary_key=True)
    lowest_id = models.CharField(max_length=40)
    highest_id = models.CharField(max_length=40)
    #: The first start, and the last end.
    earliest = models.DateTimeField()
    latest = models.DateTimeField()
    #: Stands for the key of its terms' digests. Null if they are under several.
    key_check = models.BigIntegerField(null=True)


class LastUse(Scoped):
    """When a call of an indexed run last used something."""

    id_prefix = "use"

    class Kind(models.TextChoices):
        HOST = "host"
        SECRET = "secret"
        GRANT = "grant"

    kind = models.CharField(max_length=16, choices=Kind)
    #: An entry of the egress list, or an id.
    name = models.TextField()
    used_at = models.DateTimeField()

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["workspace", "name", "kind"], name="one_last_use")]


class Process(Row):
    """A running process of this instance, as it last reported itself."""

    id_prefix = "prc"

    #: Any of `web`, `worker` and `clock`, separated by spaces.
    roles = models.CharField(max_length=32)
    host = models.CharField(max_length=255)
    version = models.CharField(max_length=64)
    #: The fingerprints of its encryption keys, in their order.
    keys = models.JSONField()
    #: Where in Vault it looks for secrets. Empty without one.
    vault = models.TextField()
    seen_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.roles} on {self.host}"
