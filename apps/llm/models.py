from django.conf import settings
from django.db import models
from django.utils import timezone

from apps.llm import providers
from apps.llm.providers import ProviderKind
from apps.secrets.models import Secret
from apps.tenancy.models import Named

DEFAULT_TIMEOUT_SECONDS = 600
#: In one request to an image model.
MAX_IMAGES = 10


class Provider(Named):
    id_prefix = "prv"

    kind = models.CharField(max_length=32, choices=[(kind.name, kind.label) for kind in providers.kinds()])
    base_url = models.CharField("base URL", max_length=2000)
    credential = models.ForeignKey(Secret, models.PROTECT, null=True, related_name="+")
    #: The provider's server accepts calls without a credential.
    needs_no_credential = models.BooleanField(null=True)
    api_version = models.CharField(max_length=40, null=True)  # noqa: DJ001
    #: Null means the default for the provider's kind.
    responses_api = models.BooleanField(null=True)

    @property
    def kind_class(self) -> type[ProviderKind]:
        return providers.KINDS[self.kind]

    @property
    def lacks_credential(self) -> bool:
        """True in production if the provider needs a credential and has none, as when it was forgotten."""
        needs_one = self.kind_class.needs_credential and not self.needs_no_credential
        return settings.SOIT_PRODUCTION and self.credential_id is None and needs_one


class Model(Named):
    id_prefix = "mdl"

    class Kind(models.TextChoices):
        CHAT = "chat"
        EMBEDDING = "embedding"
        RERANK = "rerank"
        IMAGE = "image"

    provider = models.ForeignKey(Provider, models.PROTECT, related_name="+")
    model = models.CharField("provider's name for it", max_length=200)
    #: The model's name in the model table, if `model` is a custom deployment name.
    base_model = models.CharField(max_length=200, null=True)  # noqa: DJ001
    kind = models.CharField(max_length=16, choices=Kind, default=Kind.CHAT)
    #: USD a million tokens, as decimal strings. Null means the default price, if there is one.
    price = models.JSONField(null=True)
    max_output_tokens = models.PositiveIntegerField(null=True)
    #: Null means the size in the model table.
    context_tokens = models.PositiveIntegerField(null=True)
    prompt_caching = models.BooleanField(default=True, db_default=True)
    #: Other models' names.
    fallbacks = models.JSONField(default=list)
    aliases = models.JSONField(default=list, db_default=[])
    #: Tools that the provider runs itself, each with `type`, `price` and `max_uses`.
    provider_tools = models.JSONField(default=list, db_default=[])
    timeout_seconds = models.FloatField(default=DEFAULT_TIMEOUT_SECONDS)
    max_attempts = models.PositiveSmallIntegerField(default=3)

    @property
    def upstream(self) -> ProviderKind:
        """The provider's rules and prices, as they apply to this model."""
        return self.provider.kind_class(self)

    @property
    def shutdown_notice(self) -> str:
        """A warning for owners if the model is past its shutdown date. Otherwise empty."""
        listing = self.upstream.listing
        if listing.shutdown_date is None or listing.shutdown_date > timezone.now().date():
            return ""
        advice = f"Its successor is {listing.successor}." if listing.successor else "Choose a current model."
        return f"{self.base_model or self.model} was due to be shut down on {listing.shutdown_date}. {advice}"

    @property
    def fallback_refs(self) -> list[str]:
        return [f"model:{name}" for name in self.fallbacks]


def users_of(ref: str) -> list[str]:
    return [f"model {model}" for model in Model.objects.all() if ref in model.fallback_refs]
