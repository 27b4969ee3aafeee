"""Reads the entries of `model_list`."""

import re
from dataclasses import dataclass

from soit_site.litellm_import import prices, providers, vendors
from soit_site.litellm_import.files import Configuration
from soit_site.litellm_import.parameters import Parameters
from soit_site.litellm_import.provider import Provider
from soit_site.litellm_import.tree import Setting, Unusable
from soit_site.litellm_import.values import Unreadable, Values

_NAME = ".{1,200}"
_MODES = {
    **dict.fromkeys(("chat", "responses"), "chat"),
    **{"embedding": "embedding", "rerank": "rerank", "image_generation": "image"},
}
#: For an entry with no `mode`. LiteLLM needs none, since the route that is called tells it.
_MODES_BY_NAME = {
    "rerank": r"rerank",
    "embedding": r"embed|\b(bge|e5|gte|voyage)-|minilm",
    "image_generation": r"dall-e|gpt-image|imagen|stable-diffusion|\bflux",
    "other": r"whisper|\btts\b|transcribe|realtime|moderation|\bsora\b|\bveo-",
}


@dataclass
class Deployment:
    parameters: Parameters
    #: Its `model_name`, which clients send.
    group: str
    provider: Provider
    model: str
    kind: str
    base_model: str | None
    price: dict[str, str]
    weight: int = 1

    @property
    def entry(self) -> Setting:
        return self.parameters.entry


def read_all(configuration: Configuration, values: Values) -> list[Deployment]:
    credentials = {
        values.text(one["credential_name"]): one for one in configuration.entries("credential_list")
    }
    for one in configuration.entries("credential_list"):
        one["credential_values"].excuse = "No model that is carried uses it."
    defaults = configuration.section("router_settings")["default_litellm_params"]
    general, found = configuration.section("litellm_settings"), []
    for entry in configuration.entries("model_list"):
        try:
            credential = _credential(values, entry["litellm_params"]["litellm_credential_name"], credentials)
            found.append(_read(values, Parameters(entry, credential, defaults=defaults, general=general)))
        except Unusable as error:
            entry.refuse(str(error))
    return found


def _credential(values: Values, reference: Setting, credentials: dict[str | None, Setting]) -> Setting:
    if not reference:
        return Setting()
    if (name := _needed(values, reference)) not in credentials:
        raise Unusable("Its litellm_credential_name is not in credential_list. Add it there.")
    return credentials[name]["credential_values"]


def _read(values: Values, parameters: Parameters) -> Deployment:
    group = _needed(values, parameters.entry["model_name"])
    prefix, model = _vendor_and_model(values, parameters)
    if group.count("*") > 1 or model.count("*") > group.count("*"):
        raise Unusable("A model_name may have one *, and its model may have one only if the name does.")
    base_model = None
    if "*" not in model and (base := values.text(parameters.anywhere("base_model"), _NAME)):
        base_model = vendors.split(base, None)[1]
    if prefix == "bedrock" and "*" not in model and parameters["model_id"]:
        model, base_model = _needed(values, parameters["model_id"]), base_model or model
    kind = _kind(values, parameters, base_model or model)
    provider = providers.read(values, parameters, prefix=prefix, model=model)
    if kind not in vendors.MODEL_KINDS.get(provider.kind, (kind,)) or (prefix, kind) == ("cohere", "rerank"):
        raise Unusable(f"SOIT has no {kind} models at {prefix}.")
    if prefix == "azure":
        model = _deployment_in_url(values, parameters) or model
    return Deployment(
        parameters,
        group=group,
        provider=provider,
        model=model,
        kind=kind,
        base_model=base_model,
        price=prices.read(values, parameters, kind),
    )


def _vendor_and_model(values: Values, parameters: Parameters) -> tuple[str, str]:
    given, given_prefix = _needed(values, parameters["model"]), values.text(parameters["custom_llm_provider"])
    prefix, model = vendors.split(given, given_prefix)
    if prefix is None and given == "*":
        raise Unusable(
            "It stands for every provider. Give each its own entry, with a model such as openai/*."
        )
    if prefix is None and "/" not in given and not given_prefix and parameters["api_base"]:
        parameters.entry.note("Its model has no prefix, so its server is taken to be OpenAI-compatible.")
        return "openai", model
    if prefix is None or not model:
        raise Unusable(
            "SOIT does not know its provider. If that has an OpenAI-compatible API, "
            "write the model as openai/NAME and give its api_base."
        )
    if prefix == "bedrock" and re.match(r"(agent|agentcore|converse_like|llama|deepseek_r1|openai)/", model):
        raise Unusable("SOIT calls only Bedrock's own models, and not its agents or imported models.")
    return prefix, model


def _kind(values: Values, parameters: Parameters, model: str) -> str:
    implied = (mode for mode, shape in _MODES_BY_NAME.items() if re.search(shape, model, re.IGNORECASE))
    mode = values.text(parameters.info("mode")) or next(implied, "chat")
    if mode not in _MODES:
        raise Unusable("SOIT serves only chat, embedding, rerank and image generation models.")
    return _MODES[mode]


def _deployment_in_url(values: Values, parameters: Parameters) -> str | None:
    """An Azure `api_base` may be a deployment's whole URL, which then decides what is called."""
    try:
        url = values.read(parameters["api_base"], is_url=True)
    except Unreadable:
        return None
    found = re.search(r"^[^?#]*/openai/deployments/([\w.-]{1,200})", url)
    return found[1] if found and not values.may_hold_credential(found[1]) else None


def _needed(values: Values, setting: Setting) -> str:
    try:
        return values.read(setting, _NAME)
    except Unreadable as error:
        raise Unusable(f"Its {setting.name} cannot be used. {error}") from None
