from django.db import models

from apps.tenancy.models import Membership, Named, Scoped


class Topic(models.TextChoices):
    APPROVALS = "approvals", "Approvals that are asked for and decided"
    IN_DOUBT = "in_doubt", "Calls in doubt"
    BUDGETS = "budgets", "Budgets at 50, 80 and 100%"
    FAILED_RUNS = "failed_runs", "Runs that fail or expire"
    HOSTS = "hosts", "Hosts that are asked for and decided"
    INPUT = "input", "Runs that ask for input"
    SCHEDULES = "schedules", "Schedules that skip a time or stop"
    RELEASES = "releases", "Versions that await review, and what becomes of those that the gate holds"
    CHECKPOINTS = "checkpoints", "The seal's checkpoints, up to one a minute"


#: The topics that people get mail about. Checkpoints go only to a webhook that asks for them.
NEWS = [topic for topic in Topic.values if topic != Topic.CHECKPOINTS]


class Endpoint(Named):
    """A URL that SOIT posts events to."""

    url = models.CharField("URL", max_length=2000)
    #: These two store a secret's name, not its row id.
    signing_secret_id = models.CharField(max_length=64, null=True)  # noqa: DJ001
    path_secret_id = models.CharField(max_length=64, null=True)  # noqa: DJ001

    class Meta(Named.Meta):
        abstract = True

    @property
    def secret_names(self) -> list[str]:
        return [name for name in (self.signing_secret_id, self.path_secret_id) if name]


class Webhook(Endpoint):
    id_prefix = "whk"

    class Format(models.TextChoices):
        JSON = "json", "JSON"
        SLACK = "slack", "Slack message"
        SLACK_APP = "slack_app", "Slack app, with buttons"

    format = models.CharField(max_length=16, choices=Format, default=Format.JSON.value)
    topics = models.JSONField(default=list)
    #: These two are a Slack app's. The first stores a secret's name.
    token_secret_id = models.CharField(max_length=64, null=True)  # noqa: DJ001
    channel = models.CharField(max_length=100, null=True)  # noqa: DJ001

    @property
    def secret_names(self) -> list[str]:
        return [*super().secret_names, *filter(None, [self.token_secret_id])]


class SlackMessage(Scoped):
    """A message with buttons, kept until its request closes and its update is queued."""

    id_prefix = "slm"

    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="+")
    #: Not a foreign key, so that retention can remove the approval first.
    approval_id = models.CharField(max_length=40)
    channel = models.CharField(max_length=100)
    #: Slack's id for the message.
    ts = models.CharField(max_length=100)


class SlackUser(Scoped):
    """Someone in Slack, as a signed click has named them."""

    FIELDS = ("app", "team_id", "team_name", "slack_user_id", "slack_user_name")

    #: The fingerprint of the signing secret.
    app = models.CharField(max_length=64)
    team_id = models.CharField(max_length=100)
    team_name = models.CharField(max_length=100, blank=True)
    slack_user_id = models.CharField(max_length=100)
    slack_user_name = models.CharField(max_length=100, blank=True)

    class Meta(Scoped.Meta):
        abstract = True

    def __str__(self) -> str:
        return f"{self.slack_user_id} in {self.team_name or self.team_id}"


class SlackLinkOffer(SlackUser):
    """A single-use link, sent to a Slack user alone, by which they can say which member they are."""

    id_prefix = "slo"

    token_hash = models.CharField(max_length=64, unique=True)


class SlackLink(SlackUser):
    """Lets a Slack user decide approvals as a member."""

    id_prefix = "sll"

    member = models.ForeignKey(Membership, models.CASCADE, related_name="+")

    class Meta(SlackUser.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["workspace", "app", "team_id", "slack_user_id"], name="one_slack_link"
            )
        ]


class Preference(Scoped):
    id_prefix = "prf"

    member = models.OneToOneField(Membership, models.CASCADE, related_name="+")
    #: The topics that the member wants no mail about.
    muted = models.JSONField(default=list)


def users_of(ref: str) -> list[str]:
    """Names the webhooks that use the secret `ref`."""
    kind, _, name = ref.partition(":")
    webhooks = Webhook.objects.all() if kind == "secret" else []
    return [f"webhook {webhook}" for webhook in webhooks if name in webhook.secret_names]
