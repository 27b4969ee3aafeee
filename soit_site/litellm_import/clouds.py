"""Providers at Amazon Bedrock, Vertex AI and Azure, each of which has its own way to sign in."""

import re

from soit_site.litellm_import import addresses
from soit_site.litellm_import.parameters import Parameters
from soit_site.litellm_import.provider import Provider
from soit_site.litellm_import.secrets import secret_in, secret_named
from soit_site.litellm_import.tree import Setting, first_of
from soit_site.litellm_import.values import Missing, Values

_REGION = "[a-z][a-z0-9-]{0,38}[a-z0-9]"
_API_VERSION = "[0-9]{4}-[0-9]{2}-[0-9]{2}(-preview)?"
_UNVERSIONED = ("v1", "latest", "preview")
_VERTEX_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}
_MACHINE_IDENTITY = (
    "It gives no credential, so the manifest asks for {}. To use the machine's own identity instead, "
    "set auth.machine_identity, once the operator has allowed that in SOIT_MACHINE_IDENTITY."
)


def bedrock(values: Values, parameters: Parameters) -> Provider:
    variables = ("AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION")
    region = values.required(values.or_variable(parameters["aws_region_name"], *variables), _REGION)
    provider = Provider("bedrock", "bedrock", fields={"region": region})
    provider.url = _in_region("https://bedrock-runtime.{}.amazonaws.com", region)
    if endpoint := first_of(parameters["aws_bedrock_runtime_endpoint"], parameters["api_base"]):
        provider.url = provider.fields["base_url"] = addresses.read(values, endpoint).url
    if "bedrock-runtime" in provider.url:
        provider.other_urls.append(provider.url.replace("bedrock-runtime", "bedrock", 1))
    if parameters["api_key"]:
        provider.credential = secret_in(values, parameters["api_key"])
        return provider
    key_id = values.or_variable(parameters["aws_access_key_id"], "AWS_ACCESS_KEY_ID")
    key, role = parameters["aws_secret_access_key"], parameters["aws_role_name"]
    if not (key_id or key):
        parameters.entry.note(_MACHINE_IDENTITY.format("an access key" if role else "a Bedrock API key"))
    if not (key_id or key or role):
        provider.credential = secret_named(
            values, "AWS_BEARER_TOKEN_BEDROCK", description="a Bedrock API key"
        )
        return provider
    provider.auth["access_key_id"] = values.required(key_id, "[A-Z0-9]{16,128}")
    provider.credential = secret_in(values, key) if key else secret_named(values, "AWS_SECRET_ACCESS_KEY")
    if provider.auth["access_key_id"].startswith("ASIA"):
        parameters.entry.note("Its access key is a temporary one, which SOIT cannot use. Give a lasting one.")
    if role:
        _assume_role(values, parameters, provider)
    return provider


def _assume_role(values: Values, parameters: Parameters, provider: Provider) -> None:
    arn = r"arn:[\w-]{3,20}:iam::[0-9]{12}:role/[\w+=,.@/-]{1,576}"
    provider.auth["role_arn"] = values.required(parameters["aws_role_name"], arn)
    if parameters["aws_external_id"]:
        provider.auth["external_id"] = values.required(parameters["aws_external_id"], r"[\w+=,.@:/-]{2,1224}")
    if parameters["aws_sts_endpoint"]:
        provider.auth["token_url"] = addresses.read(values, parameters["aws_sts_endpoint"]).url
    usual = _in_region("https://sts.{}.amazonaws.com", provider.fields["region"])
    provider.other_urls.append(provider.auth.get("token_url", usual))


def vertex(values: Values, parameters: Parameters) -> Provider:
    def given(name: str) -> Setting:
        own = first_of(parameters[f"vertex_{name}"], parameters[f"vertex_ai_{name}"])
        return values.or_variable(
            first_of(own, parameters.general[f"vertex_{name}"]), f"VERTEXAI_{name.upper()}"
        )

    if not (location := given("location")):
        parameters.entry.note(
            "It gives no vertex_location, so the manifest has LiteLLM's default, us-central1."
        )
    region = values.required(location, _REGION) if location else "us-central1"
    project = values.required(given("project"), "[a-z0-9][a-z0-9.:-]{0,99}")
    provider = Provider("vertex", "vertex", fields={"region": region, "project": project})
    provider.url = _in_region(f"https://{_VERTEX_HOSTS.get(region, '{}-aiplatform.googleapis.com')}", region)
    if parameters["api_base"]:
        provider.url = provider.fields["base_url"] = addresses.read(values, parameters["api_base"]).url
    provider.other_urls.append("https://oauth2.googleapis.com")
    description = "the service account's JSON itself, not its file's name"
    if account := given("credentials"):
        provider.credential = secret_in(values, account, description=description)
    else:
        provider.credential = secret_named(values, "GOOGLE_APPLICATION_CREDENTIALS", description=description)
        parameters.entry.note(_MACHINE_IDENTITY.format("a service account's key"))
    return provider


def azure(values: Values, parameters: Parameters) -> Provider:
    base = values.or_variable(parameters["api_base"], "AZURE_API_BASE")
    address = addresses.read(values, base)
    url = (
        address.url if isinstance(address.url, Missing) else address.url.partition("/openai/deployments/")[0]
    )
    given = values.or_variable(parameters["api_version"], "AZURE_API_VERSION")
    shape = "|".join([_API_VERSION, *_UNVERSIONED])
    if address.api_version is None:
        version = values.text(given, shape)
    elif re.fullmatch(shape, version := address.api_version):
        given.excuse = f"The api-version in {base.path} overrides it."
    else:
        version = None
        base.note("Its api-version is not carried. Expected one such as 2024-10-21.")
    if version in _UNVERSIONED and not (isinstance(url, Missing) or url.endswith("/v1")):
        url = f"{url.removesuffix('/openai')}/openai/v1"
    provider = Provider("azure", "azure", url, {"base_url": url})
    if version and version not in _UNVERSIONED:
        provider.fields["api_version"] = version
    if parameters["api_key"]:
        provider.credential = secret_in(values, parameters["api_key"])
    elif parameters["client_secret"] or parameters["client_id"]:
        _sign_in_with_entra(values, parameters, provider)
    else:
        provider.credential = secret_named(values, "AZURE_API_KEY")
    return provider


def _sign_in_with_entra(values: Values, parameters: Parameters, provider: Provider) -> None:
    for name, shape in (("tenant_id", r"\w[\w.-]{0,252}"), ("client_id", r"[\w.-]{1,100}")):
        provider.auth[name] = values.required(
            values.or_variable(parameters[name], f"AZURE_{name.upper()}"), shape
        )
    if scope := values.text(parameters["azure_scope"], "[!-~]{1,300}"):
        provider.auth["scope"] = scope
    secret = parameters["client_secret"]
    provider.credential = secret_in(values, secret) if secret else secret_named(values, "AZURE_CLIENT_SECRET")
    provider.other_urls.append("https://login.microsoftonline.com")


def _in_region(url: str, region: str) -> str:
    return region if isinstance(region, Missing) else url.format(region)
