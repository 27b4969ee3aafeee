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

    format = models.CharField(max_length=8, choices=Format, default=Format.JSON.value)
    topics = models.JSONField(default=list)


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
