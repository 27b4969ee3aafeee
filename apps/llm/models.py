import copy
from collections.abc import Mapping
from typing import Self

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.functional import cached_property

from apps.core.data.canonical import digest
from apps.core.errors import Code, SoitError
from apps.llm import names, providers
from apps.llm.providers import ProviderKind
from apps.policy.deployments import Deployment
from apps.secrets.models import Secret
from apps.tenancy.models import Named

DEFAULT_TIMEOUT_SECONDS = 600
#: In one request to an image model.
MAX_IMAGES = 10


class Offer(models.TextChoices):
    """The state of a workspace's copy of its tenant's provider or model."""

    OPEN = "open", "Offered by the tenant"
    BEHIND_MODELS = "behind_models", "Only for the tenant's models"
    WITHDRAWN = "withdrawn", "Withdrawn by the tenant"


class Offerable(Named):
    """A provider or a model. `offers.py` copies a tenant's into the workspaces that it is offered to."""

    is_policy = True

    #: In a management workspace: patterns for the names of workspaces.
    offered_to = models.JSONField(default=list, db_default=[])
    #: Empty unless it is such a copy.
    offer = models.CharField(
        "from the tenant", max_length=16, choices=Offer, blank=True, default="", db_default=""
    )

    class Meta(Named.Meta):
        abstract = True

    @property
    def is_tenants(self) -> bool:
        return self.offer not in ("", Offer.WITHDRAWN)

    def require_its_own(self) -> None:
        if self.is_tenants:
            message = f"{self} is the tenant's {self._meta.verbose_name}, which only its admins manage."
            raise SoitError(Code.FORBIDDEN, message)

    def remove(self) -> None:
        self.require_its_own()
        super().remove()


class Provider(Offerable):
    id_prefix = "prv"

    kind = models.CharField(max_length=32, choices=[(kind.name, kind.label) for kind in providers.kinds()])
    base_url = models.CharField("base URL", max_length=2000)
    credential = models.ForeignKey(Secret, models.PROTECT, null=True, related_name="+")
    #: The provider's server accepts calls without a credential.
    needs_no_credential = models.BooleanField(null=True)
    api_version = models.CharField(max_length=40, null=True)  # noqa: DJ001
    #: Null means the default for the provider's kind.
    responses_api = models.BooleanField(null=True)
    region = models.CharField(max_length=40, null=True)  # noqa: DJ001
    project = models.CharField(max_length=100, null=True)  # noqa: DJ001
    #: See `auth.fields`. Empty if the credential is sent as it is.
    auth = models.JSONField(default=dict, db_default={})
    #: By name, each a text or `{secret_id, prefix}`. That `secret_id` is a secret's name.
    headers = models.JSONField(default=dict, db_default={})

    @property
    def kind_class(self) -> type[ProviderKind]:
        return providers.KINDS[self.kind]

    @property
    def default_url(self) -> str:
        return self.kind_class.default_url_in(self.region)

    @property
    def urls(self) -> list[str]:
        """Where its calls go, and then where its tokens come from, if it has any."""
        return list(filter(None, [self.base_url, self.kind_class(Model(provider=self)).token_url]))

    @property
    def uses_machine_identity(self) -> bool:
        return bool(self.auth.get("machine_identity"))

    @property
    def header_secret_names(self) -> list[str]:
        return [value["secret_id"] for value in self.headers.values() if isinstance(value, dict)]

    @cached_property
    def header_secrets(self) -> Mapping[str, Secret]:
        wanted = self.header_secret_names
        return {secret.name: secret for secret in Secret.objects.filter(name__in=wanted)} if wanted else {}

    @property
    def secret_ids(self) -> list[str]:
        ids = [self.credential_id, *(secret.id for secret in self.header_secrets.values())]
        return list(dict.fromkeys(filter(None, ids)))

    def destinations(self) -> list[tuple[str, list[Secret]]]:
        """Each of its `urls`, with the secrets that must be bound to that host."""
        credential = [self.credential] if self.credential else []
        secrets = [list(dict.fromkeys([*credential, *self.header_secrets.values()])), credential]
        return list(zip(self.urls, secrets, strict=False))

    def loaded(self) -> Self:
        """Reads what a call needs of other rows, since the event loop may not."""
        _ = self.header_secrets
        return self

    @property
    def lacks_credential(self) -> bool:
        """True in production if the provider needs a credential and has none, as when it was forgotten."""
        needs_one = self.kind_class.needs_credential and not (
            self.needs_no_credential or self.uses_machine_identity
        )
        return settings.SOIT_PRODUCTION and self.credential_id is None and needs_one


class Model(Offerable):
    id_prefix = "mdl"

    class Kind(models.TextChoices):
        CHAT = "chat"
        EMBEDDING = "embedding"
        RERANK = "rerank"
        IMAGE = "image"

    #: A pool has its first deployment's `provider` and `model` here too.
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
    #: For a pool: each has `provider` (a name), `model`, `weight`, `base_model` and `price`.
    deployments = models.JSONField(default=list, db_default=[])

    #: These are set on a copy that stands for one of the deployments of `whole`.
    whole: "Model | None" = None
    place, weight = 0, 1

    @cached_property
    def deployed(self) -> list["Model"]:
        """For each deployment, a copy of the model as it is there. Without any, the model itself."""
        wanted = [one["provider"] for one in self.deployments]
        return self.deployed_at(
            {one.name: one for one in Provider.objects.filter(name__in=wanted)} if wanted else {}
        )

    def deployed_at(self, providers_by_name: Mapping[str, Provider]) -> list["Model"]:
        copies = []
        for place, deployment in enumerate(self.deployments):
            copies.append(one := self._copy())
            one.provider, one.model = providers_by_name[deployment["provider"]], deployment["model"]
            one.base_model, one.price = (
                deployment["base_model"] or self.base_model,
                deployment["price"] or self.price,
            )
            one.place, one.weight = place, deployment["weight"]
        return copies or [self]

    @property
    def is_withdrawn(self) -> bool:
        """Whether the tenant no longer offers it, or for the workspace's own model, its provider."""
        closed = (Offer.WITHDRAWN,) if self.offer else (Offer.WITHDRAWN, Offer.BEHIND_MODELS)
        return self.offer == Offer.WITHDRAWN or self.provider.offer in closed

    @property
    def passes_names_through(self) -> bool:
        return names.is_pattern((self.whole or self).model)

    @property
    def other_names(self) -> list[str]:
        """The names and patterns that clients of /v1 may send, besides its own name."""
        return list(self.aliases or ([self.model] if self.passes_names_through else []))

    def named(self, matched: str) -> "Model":
        """For a model that passes names through, a copy with `matched` in the place of its `*`."""
        one = self._copy()
        one.model = self.model.replace(names.WILDCARD, matched)
        return one

    def _copy(self) -> "Model":
        one = copy.copy(self)
        one.whole = self.whole or self
        for name in ("deployed", "as_deployment"):
            vars(one).pop(name, None)
        return one

    @cached_property
    def as_deployment(self) -> Deployment:
        provider = self.provider
        # A change of address is a new start.
        key = digest([self.id, provider.id, provider.base_url, self.model])
        return Deployment(key, self.ref, f"{provider.name}/{self.model}", self.weight, self.place)

    @property
    def counts_alike(self) -> bool:
        """Whether all of its deployments serve the same model, and so count tokens in the same way."""
        return (self.whole or self)._counts_alike

    @cached_property
    def _counts_alike(self) -> bool:
        return len({one.upstream.original_name for one in self.deployed}) == 1

    @property
    def upstream(self) -> ProviderKind:
        """The provider's rules and prices, as they apply to this model or a pool's first deployment."""
        model = self.deployed[0] if self.deployments and self.whole is None else self
        return model.provider.kind_class.for_model(model)

    @property
    def shutdown_notice(self) -> str:
        """A warning for owners if the model is past its shutdown date. Otherwise empty."""
        for one in self.deployed:
            listing = one.upstream.listing
            if listing.shutdown_date is not None and listing.shutdown_date <= timezone.now().date():
                advice = (
                    f"Its successor is {listing.successor}."
                    if listing.successor
                    else "Choose a current model."
                )
                name = one.base_model or one.model
                return f"{name} was due to be shut down on {listing.shutdown_date}. {advice}"
        return ""

    @property
    def fallback_refs(self) -> list[str]:
        return [f"model:{name}" for name in self.fallbacks]


def users_of(ref: str) -> list[str]:
    kind, _, name = ref.partition(":")
    if kind == "secret":
        return [f"provider {one}" for one in Provider.objects.all() if name in one.header_secret_names]
    if kind == "provider":
        pools = (
            model for model in Model.objects.all() if name in [one["provider"] for one in model.deployments]
        )
        return [f"model {model}" for model in pools]
    return [f"model {model}" for model in Model.objects.all() if ref in model.fallback_refs]
