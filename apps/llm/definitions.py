"""The serializer for models, shared by manifests and the API."""

from typing import Any

from rest_framework import serializers

from apps.core.drf.serializers import Amount, Definition, Distinct, Number
from apps.core.errors import Invalid
from apps.core.scope import in_workspace
from apps.ledger.models import KNOWLEDGE_BASE
from apps.llm import names
from apps.llm.local_models import HUB_NAME
from apps.llm.models import DEFAULT_TIMEOUT_SECONDS, Model, Offer, Provider
from apps.llm.offer_fields import OfferableSection, OfferableSerializer
from apps.llm.offers import is_offered
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import NameOf, Reference, Sibling, users_of
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action
from apps.tenancy.tenants import workspaces_of

MAX_FALLBACKS, MAX_DEPLOYMENTS = 5, 50
#: For help texts. A test checks it against the model table.
EXAMPLE_MODEL = "gpt-6.1-terra"


class ModelPriceSerializer(Definition):
    """USD a million tokens."""

    input = Amount(required=False)
    output = Amount(required=False)
    cache_read = Amount(required=False, help_text="By default, the input price.")
    cache_write = Amount(required=False, help_text="By default, the input price.")
    reasoning = Amount(required=False, help_text="By default, the output price.")
    call = Amount(required=False, help_text="USD for each search of a reranking model, or for each image.")


class ProviderToolSerializer(Definition):
    type = serializers.RegexField(
        r"^[a-z][a-z0-9_]{0,63}$",
        error_messages={"invalid": "Give the provider's name for it, such as web_search."},
        help_text="Such as web_search, which also covers its dated versions.",
    )
    price = Amount(help_text="USD for each use.")
    max_uses = serializers.IntegerField(min_value=1, max_value=100, default=5, help_text="In one call.")


class DeploymentSerializer(Definition):
    provider = NameOf(Provider)
    model = serializers.CharField(max_length=200, help_text="The provider's name for it.")
    weight = serializers.IntegerField(
        min_value=0,
        max_value=1_000_000,
        default=1,
        help_text="Its share of conversations. With 0, it takes only what the others fail.",
    )
    base_model = serializers.CharField(max_length=200, default=None, allow_null=True)
    price = ModelPriceSerializer(default=None, allow_null=True, help_text="By default, the model's.")


class ModelSerializer(OfferableSerializer):
    always_answered = ("provider", "model")

    provider = Reference(
        Provider, default=None, allow_null=True, help_text="A pool answers with its first deployment's."
    )
    model = serializers.CharField(
        max_length=200,
        default=None,
        allow_null=True,
        help_text=f"The provider's name for it, such as {EXAMPLE_MODEL}. With a *, it passes names through.",
    )
    deployments = serializers.ListField(
        child=DeploymentSerializer(),
        max_length=MAX_DEPLOYMENTS,
        default=list,
        help_text="Makes it a pool, in place of provider and model.",
    )
    base_model = serializers.CharField(
        max_length=200,
        default=None,
        allow_null=True,
        help_text="For a deployment with a name of its own, the model that it serves.",
    )
    kind = serializers.ChoiceField(Model.Kind.values, default=Model.Kind.CHAT.value)
    price = ModelPriceSerializer(default=None, allow_null=True)
    effective_price = serializers.SerializerMethodField(
        help_text="Its price, or the default. Null is unknown."
    )
    max_output_tokens = serializers.IntegerField(
        min_value=1, max_value=10_000_000, default=None, allow_null=True
    )
    context_tokens = serializers.IntegerField(
        min_value=1,
        max_value=100_000_000,
        default=None,
        allow_null=True,
        help_text="By default, the listed size of its context.",
    )
    prompt_caching = serializers.BooleanField(
        default=True,
        help_text="Whether agents mark their prompts for caching, where the provider must be asked.",
    )
    shutdown_notice = serializers.CharField(
        read_only=True,
        help_text="Says so if the model is past its provider's shutdown date. Otherwise empty.",
    )
    fallbacks = Distinct(child=Sibling(Model), default=list, help_text="Other models to try, in order.")
    aliases = Distinct(
        child=serializers.RegexField(
            r"^[!-~]{1,200}$", error_messages={"invalid": "Use up to 200 ASCII characters, with no space."}
        ),
        default=list,
        help_text="Other names that clients of /v1 send for it. One * in each stands for any text.",
    )
    provider_tools = serializers.ListField(
        child=ProviderToolSerializer(),
        max_length=20,
        default=list,
        help_text="Tools that the provider runs itself, and that clients of /v1 may ask for.",
    )
    timeout_seconds = Number(
        min_value=0.1,
        max_value=3600,
        default=DEFAULT_TIMEOUT_SECONDS,
        help_text="How long the provider may be silent.",
    )
    max_attempts = serializers.IntegerField(min_value=1, max_value=10, default=3)

    def get_effective_price(self, model: Model) -> dict[str, str] | None:
        return price.rates_for(0) if (price := model.upstream.price) else None

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        kind, attrs = attrs["kind"], _with_first_deployment(attrs)
        model = Model(**attrs)
        for one in model.deployed:
            if problems := _deployment_problems(one):
                raise serializers.ValidationError(
                    {"deployments": {one.place: problems}} if one.whole else problems
                )
        if model.deployments and (problem := _pool_problem(model)):
            raise serializers.ValidationError({"deployments": problem})
        present = Model.lookup(attrs["name"])
        if present is not None and (problems := _problems_for_users(model, present)):
            raise serializers.ValidationError(problems)
        if attrs["price"] is not None and (missing := _price_problems(kind, attrs["price"])):
            raise serializers.ValidationError({"price": missing})
        if problem := self._fallback_problem(model):
            raise serializers.ValidationError({"fallbacks": problem})
        types = [tool["type"] for tool in attrs["provider_tools"]]
        if types and (kind != Model.Kind.CHAT or len(set(types)) < len(types)):
            raise serializers.ValidationError(
                {"provider_tools": "Only a chat model has these, and each type once."}
            )
        if problem := _alias_problem(model):
            raise serializers.ValidationError({"aliases": problem})
        self._check_names(attrs["name"], model.other_names)
        return attrs

    def _check_names(self, name: str, aliases: list[str]) -> None:
        """Rejects a name or an alias that already refers to another model."""
        others = {one.name: one.other_names for one in Model.objects.only("name", "aliases", "model")}
        for other, declared in self.context.get("declared", {}).items():
            given = declared["aliases"] if isinstance(declared.get("aliases"), list) else []
            others[other] = Model(aliases=given, model=str(declared.get("model"))).other_names
        for other, its_aliases in others.items():
            if other != name and name in its_aliases:
                raise serializers.ValidationError({"name": f"This is an alias of the model {other}."})
            if other != name and (shared := [one for one in aliases if one in (other, *its_aliases)]):
                raise serializers.ValidationError(
                    {"aliases": f"{shared[0]!r} already names the model {other}."}
                )

    def _fallback_problem(self, model: Model) -> str | None:
        name, kind, fallbacks = model.name, model.kind, model.fallbacks
        if name in fallbacks or len(fallbacks) > MAX_FALLBACKS:
            return f"List up to {MAX_FALLBACKS} other models."
        if fallbacks and kind == Model.Kind.IMAGE:
            return "An image is asked for once, so its model has no fallbacks."
        declared = self.context.get("declared", {})
        for other in fallbacks:
            its_kind = (
                declared[other].get("kind") or Model.Kind.CHAT
                if other in declared
                else Model.find(other).kind
            )
            if its_kind != kind:
                return f"{other} is not of kind {kind}, so it cannot stand in."
            its_name = declared[other].get("model") if other in declared else Model.find(other).model
            if names.is_pattern(str(its_name)) and not model.passes_names_through:
                return f"{other} passes names through, so it can stand in only for a model that does too."
        return None


def _with_first_deployment(attrs: dict[str, Any]) -> dict[str, Any]:
    lone = [name for name in ("provider", "model") if attrs[name] is not None]
    if not attrs["deployments"]:
        if lacking := {"provider", "model"}.difference(lone):
            raise serializers.ValidationError(
                dict.fromkeys(sorted(lacking), "This is required, unless it has deployments.")
            )
        return attrs
    first = attrs["deployments"][0]
    # What the API answered can be sent back.
    if others := [name for name in lone if str(attrs[name]) != first[name]]:
        raise serializers.ValidationError(
            {others[0]: "A pool has this in each of its deployments. Leave it out."}
        )
    return {**attrs, "provider": Provider.find(first["provider"]), "model": first["model"]}


def _deployment_problems(model: Model) -> dict[str, Any]:
    provider = model.provider
    if model.kind not in provider.kind_class.model_kinds:
        return {
            "provider" if model.whole else "kind": [
                f"A provider of kind {provider.kind} has no {model.kind} models."
            ]
        }
    if provider.kind_class.runs_in_process and model.whole:
        return {"provider": ["A local model cannot be in a pool."]}
    if provider.kind_class.runs_in_process and not HUB_NAME.fullmatch(model.model):
        return {"model": ["Give a name such as Xenova/all-MiniLM-L6-v2."]}
    if model.model.count(names.WILDCARD) != model.passes_names_through:
        return {"model": ["Give a name one * at most, and in a pool give each the same number."]}
    if model.passes_names_through and model.base_model:
        return {"base_model": ["A model that passes names through has none."]}
    own_price = model.deployments[model.place]["price"] if model.whole else None
    problems = _price_problems(model.kind, own_price) if own_price is not None else {}
    return {"price": problems} if problems else {}


def _pool_problem(pool: Model) -> str | None:
    deployed = pool.deployed
    if pool.kind == Model.Kind.IMAGE:
        return "An image is asked for once, so its model is no pool."
    if len({one.as_deployment.name for one in deployed}) < len(deployed):
        return "Two of these have the same provider and model. Keep one, with their weights added."
    if not any(one.weight for one in deployed):
        return "Give at least one a weight above 0."
    if pool.kind == Model.Kind.EMBEDDING and not pool.counts_alike:
        return "Their vectors must agree, so all must serve one model. If they do, give that as base_model."
    return None


def _alias_problem(model: Model) -> str | None:
    if any(alias.count(names.WILDCARD) > 1 for alias in model.aliases):
        return "An alias has one * at most."
    if model.passes_names_through and not all(map(names.is_pattern, model.aliases)):
        return "It passes names through, so each alias needs a *, whose text is passed on."
    return None


def _problems_for_users(model: Model, present: Model) -> dict[str, str]:
    """Why `model` cannot take the place of `present` in the definitions that use that."""
    if present.kind != model.kind and (users := users_of(present)):
        return {"kind": f"It is used as a {present.kind} model by {', '.join(users)}."}
    if _makes_other_vectors(model, present) and (bases := _embedded_by(present)):
        message = f"The vectors of {', '.join(bases)} came from {present.model}. Add another model for them."
        return {"deployments" if model.deployments else "model": message}
    if model.passes_names_through > present.passes_names_through and (users := users_of(present)):
        return {"model": f"Only clients of /v1 can use a name with a *, and {users[0]} uses this model."}
    return {}


def _problems_for_copies(model: Model, management: Workspace) -> dict[str, str]:
    """The same for a tenant's model, in each workspace that it is offered to."""
    _ = model.deployed
    for workspace in (one for one in workspaces_of(management.tenant_id) if is_offered(model, one)):
        with in_workspace(workspace.id):
            copy = Model.objects.exclude(offer="").filter(name=model.name).first()
            problems = _problems_for_users(model, copy) if copy else {}
        if problems:
            return {field: f"In {workspace}: {text}" for field, text in problems.items()}
    return {}


def _makes_other_vectors(model: Model, present: Model) -> bool:
    """A pool serves one model everywhere, so it is enough that it keeps one of the present names."""
    return {one.model for one in model.deployed}.isdisjoint(one.model for one in present.deployed)


def _embedded_by(model: Model) -> list[str]:
    users = users_of(model) if model.kind == Model.Kind.EMBEDDING else []
    return [user for user in users if user.startswith(KNOWLEDGE_BASE)]


def _price_problems(kind: str, price: dict[str, str]) -> dict[str, list[str]]:
    if "call" in price:
        is_fit = kind in (Model.Kind.RERANK, Model.Kind.IMAGE)
        return {} if is_fit else {"call": ["Only a reranking or an image model is priced by the call."]}
    needed = ("input", "output") if kind in (Model.Kind.CHAT, Model.Kind.IMAGE) else ("input",)
    return {part: ["This is required. Give 0 if it is free."] for part in needed if part not in price}


def _offer_problems(model: Model) -> dict[str, str]:
    """On the tenant's provider, a price that the workspace chose would get round the tenant's budgets."""
    for one in (one for one in model.deployed if one.provider.offer):
        if one.provider.offer != Offer.OPEN:
            return {"provider": f"The tenant does not offer {one.provider} for this workspace's own models."}
        for name in (name for name in ("price", "base_model", "provider_tools") if getattr(one, name)):
            return {name: f"Only the tenant sets this for {one.provider}. Leave it out."}
    return {}


class _Models(OfferableSection[Model]):
    def check_change(self, actor: Actor, before: dict[str, Any], row: Model) -> None:
        super().check_change(actor, before, row)
        # The row may have been described as it was.
        vars(row).pop("deployed", None)
        is_tenants = actor.workspace.is_management
        if problems := _problems_for_copies(row, actor.workspace) if is_tenants else _offer_problems(row):
            raise Invalid(problems)

    def describe(self, row: Model) -> dict[str, Any]:
        return {**super().describe(row), **({"provider": None, "model": None} if row.deployments else {})}

    def _patched(self, before: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
        """Giving deployments replaces a lone provider, and the reverse."""
        if patch.get("deployments"):
            before = {**before, "provider": None, "model": None}
        elif patch.get("provider") and patch.get("model"):
            before = {**before, "deployments": []}
        return super()._patched(before, patch)


MODELS = _Models("models", Model, ModelSerializer, Action.GOVERN)
