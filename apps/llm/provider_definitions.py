"""The serializer for providers, shared by manifests and the API."""

from typing import Any

from rest_framework import serializers

from apps.core.errors import Invalid, SoitError
from apps.egress.urls import UrlField
from apps.llm.auth import machine
from apps.llm.auth.fields import ProviderAuthSerializer
from apps.llm.models import Model, Provider, users_of
from apps.llm.offer_fields import OfferableSection, OfferableSerializer
from apps.llm.providers import KINDS, kinds
from apps.secrets.headers import Headers
from apps.secrets.references import SecretReference
from apps.tenancy.actors import Actor
from apps.tenancy.models import TENANT_PREFIX
from apps.tenancy.roles import Action


class ProviderSerializer(OfferableSerializer):
    kind = serializers.ChoiceField([kind.name for kind in kinds()])
    base_url = UrlField(
        required=False, allow_blank=True, help_text="Only openai_compatible and azure have no default."
    )
    credential = SecretReference(default=None, allow_null=True)
    needs_no_credential = serializers.BooleanField(
        default=None, allow_null=True, help_text="In production, a provider with no credential must say so."
    )
    api_version = serializers.RegexField(
        r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(-preview)?$",
        error_messages={"invalid": "Give one such as 2024-10-21."},
        default=None,
        allow_null=True,
        help_text="For azure.",
    )
    responses_api = serializers.BooleanField(
        default=None,
        allow_null=True,
        help_text="Whether it has OpenAI's Responses API. By default, openai and azure do.",
    )
    region = serializers.RegexField(
        r"\A[a-z][a-z0-9-]{0,38}[a-z0-9]\Z",
        error_messages={"invalid": "Give one such as us-east-1, europe-west4 or global."},
        default=None,
        allow_null=True,
        help_text="For bedrock and vertex.",
    )
    project = serializers.RegexField(
        r"\A[a-z0-9][a-z0-9.:-]{0,99}\Z",
        error_messages={"invalid": "Give the project's id, such as acme-ai-prod."},
        default=None,
        allow_null=True,
        help_text="For vertex.",
    )
    auth = ProviderAuthSerializer(default=dict, help_text="For bedrock, vertex and azure.")
    headers = Headers(default=dict, help_text="Sent with every request.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        kind, present = KINDS[attrs["kind"]], Provider.lookup(attrs["name"])
        if (
            present
            and present.kind_class.runs_in_process != kind.runs_in_process
            and (Model.objects.filter(provider=present) or users_of(present.ref))
        ):
            raise serializers.ValidationError({"kind": "Its models would not work. Add another provider."})
        if kind.runs_in_process:
            if given := [name for name in attrs.keys() - {"name", "kind"} if attrs[name]]:
                raise serializers.ValidationError(
                    dict.fromkeys(given, f"A provider of kind {kind.name} takes none.")
                )
            return {**attrs, "base_url": ""}
        _check_cloud(Provider(**attrs))
        if present and _is_at_its_regions_address(present) and attrs.get("base_url") == present.base_url:
            # What the API answered may be sent back with another region.
            attrs = {**attrs, "base_url": ""}
        if not (url := attrs.get("base_url") or kind.default_url_in(attrs["region"])):
            raise serializers.ValidationError(
                {"base_url": f"A provider of kind {kind.name} has no default. Give its URL."}
            )
        if Provider(**attrs).lacks_credential:
            message = "In production a provider needs one: {secret_id: NAME}. Or set needs_no_credential."
            raise serializers.ValidationError({"credential": message})
        if attrs["api_version"] and not kind.takes_api_version:
            raise serializers.ValidationError({"api_version": f"A provider of kind {kind.name} takes none."})
        if attrs["responses_api"] and kind.usually_has_responses_api is None:
            raise serializers.ValidationError({"responses_api": f"A provider of kind {kind.name} has none."})
        return {**attrs, "base_url": url.rstrip("/")}


def _check_cloud(provider: Provider) -> None:
    kind, auth = provider.kind_class, provider.auth
    for name in ("region", "project"):
        if bool(getattr(provider, name)) != (name in kind.settings):
            verb = "needs one" if name in kind.settings else "takes none"
            raise serializers.ValidationError({name: f"A provider of kind {kind.name} {verb}."})
    problems = dict.fromkeys(auth.keys() - kind.auth_fields, f"A provider of kind {kind.name} takes none.")
    if provider.uses_machine_identity and (provider.credential or "access_key_id" in auth):
        problems.setdefault("machine_identity", "It takes the place of a credential. Keep one of the two.")
    if problems := problems or kind.problems_with_auth(auth):
        raise serializers.ValidationError({"auth": {name: [message] for name, message in problems.items()}})
    if auth and not (provider.credential or provider.uses_machine_identity):
        raise serializers.ValidationError({"credential": "Its auth needs one: {secret_id: NAME}."})
    is_signed_in = auth or (
        provider.credential and "Authorization" in kind(Model(provider=provider)).headers("-")
    )
    if is_signed_in and "authorization" in map(str.lower, provider.headers):
        raise serializers.ValidationError(
            {"headers": "The credential already sets Authorization. Keep one of the two."}
        )


class _Providers(OfferableSection[Provider]):
    def authorise(self, actor: Actor, row: Provider | None) -> None:
        super().authorise(actor, row)
        if row is not None:
            # Before its name, which no workspace could have chosen, is found wrong.
            row.require_its_own()

    def check_change(self, actor: Actor, before: dict[str, Any], row: Provider) -> None:
        super().check_change(actor, before, row)
        if actor.workspace.is_management and len(row.name) > (most := 64 - len(TENANT_PREFIX)):
            raise Invalid({"name": f"A tenant's provider has a name of up to {most} characters."})
        try:
            machine.require(actor.workspace.tenant.name, row.urls if row.uses_machine_identity else ())
        except SoitError as error:
            raise Invalid({"auth.machine_identity": error.message}) from None

    def describe(self, row: Provider) -> dict[str, Any]:
        """Leaves out a cloud's own address, so that it follows a change of region."""
        return {**super().describe(row), **({"base_url": ""} if _is_at_its_regions_address(row) else {})}


def _is_at_its_regions_address(provider: Provider) -> bool:
    return bool(provider.region) and provider.base_url == provider.default_url


PROVIDERS = _Providers("providers", Provider, ProviderSerializer, Action.GOVERN)
