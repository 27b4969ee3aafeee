from collections.abc import Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache

from django.db import models

from apps.core.crypto.fields import EncryptedText, SearchableText
from apps.core.models import JSONText
from apps.ledger.models import CLIENT_TOOL_PREFIX, HANDED_OVER_PREFIX, Step, dollars
from apps.tenancy.models import Named, Scoped, Workspace


class Targeted(Named):
    """Base for rules and limits. Each covers the calls that its patterns match, or all if it has none."""

    is_policy = True

    tools = models.JSONField(default=list)
    #: Called `models` in the API. Here that name would shadow Django's module.
    model_patterns = models.JSONField(default=list)

    class Meta(Named.Meta):
        abstract = True

    def covers(self, ref: str) -> bool:
        return is_targeted(ref, self.tools, self.model_patterns)


def is_targeted(ref: str, tools: Sequence[str], model_patterns: Sequence[str]) -> bool:
    if ref.startswith(HANDED_OVER_PREFIX):
        # A limit that was written for what SOIT sends must not start counting what clients run.
        if not any(pattern.startswith(CLIENT_TOOL_PREFIX) for pattern in tools):
            return False
        ref = ref.removeprefix(HANDED_OVER_PREFIX)
    patterns = model_patterns if ref.startswith("model:") else tools
    return not (tools or model_patterns) or any(matches(ref, pattern) for pattern in patterns)


@lru_cache(maxsize=4096)
def matches(ref: str, pattern: str) -> bool:
    """Whether a glob pattern matches a tool or a model, by its ref or by its plain name."""
    names = [ref, ref.rpartition(":")[2]]
    if ref.startswith("mcp_tool:"):
        names += [(name := ref.removeprefix("mcp_tool:")), name.replace(":", "__", 1)]
    return any(fnmatchcase(name, pattern) for name in names)


class Rule(Targeted):
    id_prefix = "rul"
    #: In `notify_arguments`, it stands for all of them.
    EVERY_ARGUMENT = "*"

    class Action(models.TextChoices):
        DENY = "deny"
        REQUIRE_APPROVAL = "require_approval", "Wait for approval"

    class Mode(models.TextChoices):
        ENFORCE = "enforce", "Enforce it"
        OBSERVE = "observe", "Only observe: record what it would have done, and stop nothing"

    description = models.TextField(blank=True)
    mode = models.CharField(max_length=16, choices=Mode, default=Mode.ENFORCE.value, db_default="enforce")
    when = models.TextField(default="true")
    action = models.CharField(max_length=16, choices=Action)
    #: `roles`, `groups`, `members` and `count`.
    approvers = models.JSONField(default=dict)
    allow_self_approval = models.BooleanField(default=False)
    expires_in_seconds = models.PositiveIntegerField(default=86400)
    notify_arguments = models.JSONField(default=list, db_default=[])

    @property
    def only_observes(self) -> bool:
        return self.mode == self.Mode.OBSERVE

    @property
    def title(self) -> str:
        """How a sentence about it starts."""
        return f"The tenant's rule {self.name!r}" if self.is_inherited else f"The rule {self.name!r}"


class AccessReview(Rule):
    """A proxy that gives the admin a section for reviewing access."""

    class Meta:
        proxy = True
        base_manager_name = Scoped.Meta.base_manager_name
        verbose_name = verbose_name_plural = "review access"


class TenantPolicy(Rule):
    """A proxy that gives the admin a section for what a workspace inherits."""

    class Meta:
        proxy = True
        base_manager_name = Scoped.Meta.base_manager_name
        verbose_name = verbose_name_plural = "tenant policy"


class Limit(Targeted):
    id_prefix = "lim"

    class Per(models.TextChoices):
        WORKSPACE = "workspace", "Everyone"
        PRINCIPAL = "principal", "Each member"
        KEY = "key", "Each key"
        END_USER = "end_user", "Each end user"

    per = models.CharField(max_length=16, choices=Per, default=Per.WORKSPACE.value)
    per_minute = models.PositiveIntegerField("calls a minute", null=True)
    per_day = models.PositiveIntegerField("calls a day", null=True)
    tokens_per_day = models.PositiveBigIntegerField("tokens a day", null=True)
    tokens_per_minute = models.PositiveBigIntegerField("tokens a minute", null=True)
    at_once = models.PositiveIntegerField("calls at once", null=True)
    api_key = models.CharField("API key", max_length=100, null=True)  # noqa: DJ001

    SIZES = ("per_minute", "tokens_per_minute", "at_once", "per_day", "tokens_per_day")
    #: The lines of the keys that `api_key` names, once the policy is loaded. None covers every caller.
    key_lines: tuple[str, ...] | None = None

    @property
    def is_daily(self) -> bool:
        return bool(self.per_day or self.tokens_per_day)

    def allowance(self, size: str) -> str:
        """Such as "60 calls a minute", for one of `SIZES`."""
        return f"{getattr(self, size)} {self._meta.get_field(size).verbose_name}"  # type: ignore[union-attr]

    def covers_key(self, key_line: str) -> bool:
        return self.key_lines is None or key_line in self.key_lines


class FailingDeployment(Scoped):
    """A model's deployment whose last attempt failed. The row goes when it answers again."""

    id_prefix = "fdp"

    key = models.CharField(max_length=64)
    ref = models.CharField(max_length=254)
    name = models.CharField(max_length=500)
    #: In a row.
    failures = models.PositiveIntegerField(default=0)
    failed_probes = models.PositiveIntegerField(default=0)
    reason = models.CharField(max_length=64)
    #: Null until it is rested. Once this has passed, one call may try it.
    resting_until = models.DateTimeField(null=True)

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["workspace", "key"], name="one_failing_deployment")]

    def __str__(self) -> str:
        return self.name


class Budget(Named):
    id_prefix = "bgt"
    is_policy = True

    class Period(models.TextChoices):
        RUN = "run", "Each run, with its children"
        CONVERSATION = "conversation", "Each conversation"
        DAY = "day", "Each day (UTC)"
        WEEK = "week", "Each week, from Monday (UTC)"
        MONTH = "month", "Each month (UTC)"
        TOTAL = "total", "In total"

    class Per(models.TextChoices):
        MEMBER = "member", "member"
        COST_CENTER = "cost_center", "cost centre"
        END_USER = "end_user", "end user"
        MODEL = "model", "model"
        WORKSPACE = "workspace", "workspace"

    class Mode(models.TextChoices):
        ENFORCE = "enforce", "Enforce it: refuse the calls that do not fit"
        ALERT = "alert", "Only alert: announce 50, 80 and 100%, and refuse nothing"

    #: Under these periods each run or conversation has the whole amount, so the budget has no total.
    WITHOUT_A_TOTAL = (Period.RUN, Period.CONVERSATION)

    amount = models.CharField(max_length=32)
    period = models.CharField(max_length=16, choices=Period, default=Period.MONTH.value)
    per = models.CharField(max_length=16, null=True)  # noqa: DJ001
    agent = models.CharField(max_length=64, null=True)  # noqa: DJ001
    workflow = models.CharField(max_length=64, null=True)  # noqa: DJ001
    group = models.CharField(max_length=64, null=True)  # noqa: DJ001
    member = models.CharField(max_length=254, null=True)  # noqa: DJ001
    service_account = models.CharField(max_length=64, null=True)  # noqa: DJ001
    api_key = models.CharField("API key", max_length=100, null=True)  # noqa: DJ001
    cost_center = models.CharField("cost centre", max_length=64, null=True)  # noqa: DJ001
    tag = models.CharField(max_length=64, null=True)  # noqa: DJ001
    #: As its author wrote it, so it is configuration, like an end user that a rule names.
    end_user = models.CharField(max_length=256, null=True)  # noqa: DJ001
    #: For a tenant's budget, the one workspace that it covers. Called `workspace` in the API.
    only_workspace = models.ForeignKey(
        Workspace, models.PROTECT, null=True, related_name="+", verbose_name="workspace"
    )
    mode = models.CharField(max_length=16, choices=Mode, default=Mode.ENFORCE.value, db_default="enforce")
    #: Called `models` in the API.
    model_patterns = models.JSONField(default=list, db_default=[])

    @property
    def ceiling(self) -> Decimal:
        return Decimal(self.amount)

    def binds(self, workspace: Workspace) -> bool:
        return self.only_workspace_id in (None, workspace.id)

    @property
    def has_a_total(self) -> bool:
        return self.period not in self.WITHOUT_A_TOTAL

    @property
    def only_alerts(self) -> bool:
        return self.mode == self.Mode.ALERT

    @property
    def per_label(self) -> str:
        """Who or what each has the full amount, such as "cost centre"."""
        return self.Per(self.per).label if self.per else ""

    def remove(self) -> None:
        # An alert that is being given has this lock, and would otherwise be left referring to nothing.
        list(Budget.objects.select_for_update(no_key=True).filter(id=self.id).values_list("id"))
        super().remove()


class Counter(Scoped):
    """The sums of the `counted_` columns of the `Spend` rows that one share of a meter covers.

    All of a meter's rows may be deleted at any time. That makes calls slower, and changes no result.
    """

    id_prefix = "ctr"

    #: `Meter.key`.
    meter = models.CharField(max_length=64)
    #: A meter that has counters also has a head: a row with an empty share, for the next two fields.
    share = models.TextField(blank=True)
    #: Whether the meter's counters include what was counted before they existed.
    is_complete = models.BooleanField(default=False)
    #: Raised at each step of completing or deleting them, so that a clock notices another's.
    version = models.BigIntegerField(default=0)

    calls = models.BigIntegerField(default=0)
    tokens = models.BigIntegerField(default=0)
    amount = dollars()
    reserved_tokens = models.BigIntegerField(default=0)
    reserved = dollars()

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["workspace", "meter", "share"], name="one_counter")]


class Alert(Scoped):
    """Records that a budget's threshold was announced, so that it is announced only once."""

    id_prefix = "alr"

    budget = models.ForeignKey(Budget, models.CASCADE, related_name="+")
    #: Identifies the period, the share if there are several, and the amount, so raising it resets the alerts.
    span = models.CharField(max_length=128)
    percent = models.PositiveSmallIntegerField()

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["budget", "span", "percent"], name="one_alert")]


class Hold(Scoped):
    id_prefix = "hld"
    #: The target of the restore hold, which can coexist with an emergency stop of the whole workspace.
    RESTORE = "restore"

    #: The ref of an agent, a workflow, a tool or a model. Empty for the whole workspace.
    target = models.CharField(max_length=254, blank=True)
    reason = EncryptedText(blank=True)
    placed_by = models.CharField(max_length=254)
    #: For a restore hold, the findings: `backup_at`, `seal_faults`, `lost_secrets` and `invitations`.
    restore = models.JSONField(null=True)

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["workspace", "target"], name="one_hold")]

    def __str__(self) -> str:
        if self.is_of_a_restore:
            return "the restored workspace"
        is_tenants = self.is_inherited or self.workspace.is_management
        return self.target or ("the whole tenant" if is_tenants else "the whole workspace")

    @property
    def is_of_a_restore(self) -> bool:
        return self.target == self.RESTORE


class Safety(Scoped):
    id_prefix = "saf"

    settings = models.JSONField(default=dict)

    class Meta(Scoped.Meta):
        verbose_name = verbose_name_plural = "content safety"
        constraints = [models.UniqueConstraint(fields=["workspace"], name="one_safety")]

    def __str__(self) -> str:
        return "content safety"


class Revision(Scoped):
    """An immutable copy of the whole policy after one change."""

    id_prefix = "rev"

    number = models.PositiveIntegerField()
    document = JSONText()
    author = models.CharField(max_length=254)

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["workspace", "number"], name="revision_number_unique")]

    def __str__(self) -> str:
        return f"Revision {self.number}"


class HostRequest(Scoped):
    id_prefix = "hrq"

    class State(models.TextChoices):
        PENDING = "pending"
        GRANTED = "granted"
        DECLINED = "declined"

    #: The host as it would appear on the allowlist.
    host = SearchableText()
    is_private = models.BooleanField("private", default=False)
    step = models.ForeignKey(Step, models.PROTECT, related_name="+")
    reason = EncryptedText(blank=True)
    asked_by = models.CharField(max_length=254)
    status = models.CharField(max_length=16, choices=State, default=State.PENDING)
    decided_by = models.CharField(max_length=254, blank=True)
    note = EncryptedText(blank=True)

    def __str__(self) -> str:
        return str(self.host)

    @property
    def audit_name(self) -> str:
        """Not the host, which a model may have chosen."""
        return "a request for a host"


def has_budgets_by_workspace() -> bool:
    enforced = Budget.objects.filter(mode=Budget.Mode.ENFORCE)
    return enforced.filter(models.Q(per="workspace") | models.Q(only_workspace__isnull=False)).exists()


def users_of(ref: str) -> list[str]:
    kind, _, name = ref.replace(" ", "_").partition(":")
    users = [f"budget {budget}" for budget in Budget.objects.filter(**{kind: name})] if kind in _NAMED else []
    if kind == "group":
        users += [f"rule {rule}" for rule in Rule.objects.all() if name in rule.approvers["groups"]]
    if kind == "secret":
        classifiers = (row.settings["classifier"] or {} for row in Safety.objects.all())
        users += ["the content classifier" for found in classifiers if found.get("secret_id") == name]
    return users


_NAMED = ("agent", "workflow", "group", "service_account")
