"""Names the providers and the secrets, and writes the manifest's sections."""

from dataclasses import dataclass, field
from typing import Any

from soit_site.litellm_import import addresses, names
from soit_site.litellm_import.deployments import Deployment
from soit_site.litellm_import.headers import SecretHeader
from soit_site.litellm_import.models import Model
from soit_site.litellm_import.provider import Provider
from soit_site.litellm_import.secrets import Secret
from soit_site.litellm_import.values import Missing

#: In a secret's hosts, for a provider whose address must be filled in.
UNKNOWN_HOST = "FILL IN"


@dataclass
class NamedSecret:
    name: str
    source: Secret
    hosts: list[str] = field(default_factory=list)


class Manifest:
    def __init__(self, models: list[Model]) -> None:
        self.secrets: dict[Secret, NamedSecret] = {}
        #: For each value to fill in: its place in the manifest, and why it is missing.
        self.missing: list[tuple[str, str]] = []
        self._providers: list[tuple[Provider, dict[str, Any]]] = []
        self._provider_names: set[str] = set()
        self._secret_names: set[str] = set()
        self._egress: dict[str, set[str]] = {"allow": set(), "allow_private": set()}
        described = [self._model(model) for model in models]
        self.sections: dict[str, Any] = {
            "soit": 1,
            "egress": {name: sorted(hosts) for name, hosts in self._egress.items() if hosts},
            "providers": [definition for _, definition in self._providers],
            "models": described,
        }

    def _model(self, model: Model) -> dict[str, Any]:
        if len(model.deployments) == 1:
            target = self._deployment(model.deployments[0])
        else:
            target = {
                "deployments": [{**self._deployment(one), "weight": one.weight} for one in model.deployments]
            }
        optional = {
            "kind": model.kind != "chat" and model.kind,
            "aliases": model.aliases,
            "fallbacks": model.fallbacks,
        }
        return {"name": model.name, **target, **_given(optional), **model.options}

    def _deployment(self, deployment: Deployment) -> dict[str, Any]:
        optional = {"base_model": deployment.base_model, "price": deployment.price}
        return {"provider": self._name_of(deployment.provider), "model": deployment.model, **_given(optional)}

    def _name_of(self, provider: Provider) -> str:
        definition = next((one for other, one in self._providers if other == provider), None)
        if definition is None:
            definition = self._provider(provider)
            self._providers.append((provider, definition))
        return str(definition["name"])

    def _provider(self, provider: Provider) -> dict[str, Any]:
        is_other_server = (provider.prefix, provider.kind) == ("openai", "openai_compatible")
        stem = "compatible" if is_other_server else provider.prefix.replace("_", "-")
        name = names.claim(stem, self._provider_names)
        definition: dict[str, Any] = {
            "name": name,
            "kind": provider.kind,
            **self._texts(name, provider.fields),
        }
        hosts = [self._allow(url) for url in (provider.url, *provider.other_urls)]
        if provider.credential:
            definition["credential"] = self._reference(provider.credential, name, hosts)
        elif provider.kind != "ollama":
            definition["needs_no_credential"] = True
        headers = {
            header: {**self._reference(value.secret, name, hosts[:1]), **_given({"prefix": value.prefix})}
            if isinstance(value, SecretHeader)
            else value
            for header, value in provider.headers.items()
        }
        return {**definition, **_given({"auth": self._texts(name, provider.auth), "headers": headers})}

    def _texts(self, provider: str, fields: dict[str, str]) -> dict[str, str]:
        for name, value in fields.items():
            if isinstance(value, Missing):
                self.missing.append((f"{name} of the provider {provider}", value.problem))
        return {name: str(value) for name, value in fields.items()}

    def _allow(self, url: str) -> str:
        if isinstance(url, Missing):
            return UNKNOWN_HOST
        host = addresses.host_of(url)
        self._egress["allow_private" if addresses.is_private(url) else "allow"].add(host)
        return host

    def _reference(self, secret: Secret, provider: str, hosts: list[str]) -> dict[str, str]:
        if secret not in self.secrets:
            wanted = (
                secret.variable.lower().replace("_", "-")
                if secret.variable
                else f"{provider}-{secret.suffix}"
            )
            self.secrets[secret] = NamedSecret(names.claim(wanted, self._secret_names), secret)
        named = self.secrets[secret]
        named.hosts = list(dict.fromkeys([*named.hosts, *hosts]))
        return {"secret_id": named.name}


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
