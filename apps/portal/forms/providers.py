from typing import Any

from django import forms

from apps.console.forms.derived import Derived
from apps.llm.auth.fields import ProviderAuthSerializer
from apps.llm.models import Model, Provider
from apps.llm.provider_definitions import PROVIDERS
from apps.llm.providers import KINDS, kinds
from apps.llm.providers.azure import DEFAULT_API_VERSION
from apps.portal.forms.credentials import new_secret_field, store_secret
from apps.portal.forms.headers import as_headers, as_rows, header_rows
from apps.portal.forms.offers import OfferableForm
from apps.secrets.models import Secret

_REMOTE = [kind.name for kind in kinds() if not kind.runs_in_process]
_OPENAI_LIKE = [kind.name for kind in kinds() if kind.usually_has_responses_api is not None]
_AUTH = {f"auth.{name}": name for name in ProviderAuthSerializer().fields.keys()}  # noqa: SIM118


def _of_kinds_with(name: str) -> tuple[str, list[str]]:
    return "kind", [kind.name for kind in kinds() if name in (*kind.settings, *kind.auth_fields)]


class ProviderForm(OfferableForm):
    section = PROVIDERS
    field_order = [
        *("name", "kind", "region", "project", "base_url", "access_key_id", "tenant_id", "client_id"),
        *("credential", "new_key", "role_arn", "external_id", "machine_identity", "needs_no_credential"),
    ]
    folded = (
        *("role_arn", "external_id", "machine_identity", "needs_no_credential"),
        *("api_version", "responses_api", "scope", "token_url", "headers"),
    )
    about_folded = "Other ways to authenticate, API versions, extra headers"
    places = _AUTH
    shown_when = {
        "api_version": ("kind", [kind.name for kind in kinds() if kind.takes_api_version]),
        "responses_api": ("kind", _OPENAI_LIKE),
        **dict.fromkeys(
            ["base_url", "credential", "new_key", "needs_no_credential", "headers"], ("kind", _REMOTE)
        ),
        **{name: _of_kinds_with(name) for name in ("region", "project", *_AUTH.values())},
    }

    kind = Derived(labels=lambda kind: KINDS[kind].label)
    base_url = Derived(
        label="Base URL",
        help_text="Such as https://llm.example.com/v1. Leave it empty for the kind's own address.",
    )
    api_version = Derived(label="API version", help_text=f"By default {DEFAULT_API_VERSION}.")
    responses_api = forms.NullBooleanField(
        label="Responses API",
        required=False,
        widget=forms.Select(
            choices=[("", "As is usual for its kind"), ("true", "It has one"), ("false", "It has none")]
        ),
        help_text="Where there is none, calls to /v1/responses are translated.",
    )
    credential = forms.ChoiceField(required=False, help_text="A secret that is bound to the provider's host.")
    new_key = new_secret_field("Or a new API key")
    region = Derived(help_text="Such as us-east-1 on Bedrock, or europe-west4 or global on Vertex.")
    project = Derived(
        help_text="The project's id. The key is a service account's JSON file: paste all of it."
    )
    access_key_id = Derived(
        label="Access key id",
        help_text="The key is then its secret access key. Leave it empty for a Bedrock API key.",
    )
    role_arn = Derived(label="Role to assume", help_text="Optional. Its ARN.")
    external_id = Derived(label="External id", help_text="Only for a role that asks for one.")
    tenant_id = Derived(label="Entra directory id", help_text="Leave it empty to use an API key.")
    client_id = Derived(label="Entra application id", help_text="The key is then its client secret.")
    scope = Derived(label="Entra scope", help_text="Only for a national cloud.")
    token_url = Derived(label="Token URL", help_text="Only if tokens do not come from the usual address.")
    machine_identity = Derived(
        label="Use this machine's own identity",
        help_text="In place of a key. The operator must first allow that for your tenant and these hosts.",
    )
    headers = header_rows([])
    needs_no_credential = Derived(
        label="It needs no credential",
        help_text="In production, a provider that has none is refused unless this is ticked.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if "offered_to" in self.fields:
            self.fields[
                "offered_to"
            ].help_text += " They can then add their own models on it, at list prices."
        secrets = sorted(map(str, Secret.objects.all()))
        self.offer("credential", secrets, blank="None")
        self.fields["headers"] = header_rows(secrets, label="Extra headers")
        self.fields[
            "new_key"
        ].help_text = (
            "It is stored as a new secret, goes only to this provider's hosts, and is never shown again."
        )

    def describe(self) -> dict[str, Any]:
        # A default address is left blank, so that it follows a change of kind.
        base_url = "" if self.row.base_url == self.row.default_url else self.row.base_url
        responses_api = {None: "", True: "true", False: "false"}[self.row.responses_api]
        shown = {"credential": self.row.credential, "base_url": base_url, "responses_api": responses_api}
        return {**super().describe(), **self.row.auth, **shown, "headers": as_rows(self.row.headers)}

    def definition(self) -> dict[str, Any]:
        definition = {**self.given(*self.fields), "credential": self.given(secret_id="credential") or None}
        definition["needs_no_credential"] = definition.get("needs_no_credential") or None
        definition["auth"] = {name: value for name in _AUTH.values() if (value := definition.pop(name, None))}
        definition["headers"] = as_headers(definition.get("headers", []))
        if key := definition.pop("new_key", None):
            stored = store_secret(self.actor, definition["name"], key, self._urls_in(definition), "base_url")
            definition["credential"] = {"secret_id": stored}
        return definition

    def _urls_in(self, definition: dict[str, Any]) -> list[str]:
        """All that a new key is used at. Saving the definition then reports what is wrong with it."""
        kind, region = KINDS[definition["kind"]], definition.get("region")
        url = definition.get("base_url") or kind.default_url_in(region if "region" in kind.settings else None)
        auth = {} if kind.problems_with_auth(definition["auth"]) else definition["auth"]
        draft = Provider(kind=kind.name, base_url=url, region=region, auth=auth, credential_id="new")
        try:
            return [url, *draft.urls, *kind(Model(provider=draft)).models_urls()]
        except ValueError:
            return [url]
