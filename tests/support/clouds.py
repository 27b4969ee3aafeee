"""Makes the workspace's provider a cloud, in each of the ways to sign in to one."""

from tests.support.furniture import MODEL_KEY
from tests.support.providers import Turn, issuers

CLAUDE_ON = {"bedrock": "us.anthropic.claude-sonnet-5-5", "vertex": "claude-sonnet-5-5"}
_KEYS = {"access_key_id": issuers.ACCESS_KEY_ID}
ROLE = {"role_arn": issuers.ROLE, "external_id": issuers.EXTERNAL_ID}


def sign_in_for(way, issuer):
    """Returns the provider's kind, its credential's value and its `auth`."""
    match way:
        case "bedrock":
            return way, issuers.SECRET_ACCESS_KEY, _KEYS
        case "bedrock api key":
            return "bedrock", MODEL_KEY, {}
        case "bedrock role":
            return "bedrock", issuers.SECRET_ACCESS_KEY, {**_KEYS, **ROLE, "token_url": f"{issuer.url}/sts"}
        case "vertex":
            return way, issuers.key_file(), {"token_url": f"{issuer.url}/google"}
    assert way == "entra"
    auth = {"tenant_id": "acme", "client_id": issuers.ENTRA_CLIENT, "token_url": f"{issuer.url}/entra"}
    return "azure", issuers.ENTRA_SECRET, auth


def use_cloud(api, provider, issuer, way, name=None, **changes):
    kind, credential, auth = sign_in_for(way, issuer)
    provider.kind, provider.issuer, provider.default = kind, issuer, Turn("Done.")
    api.apply(egress={"allow_private": [*api.get("/egress")["allow_private"], issuer.host]})
    api.post("/secrets", {"name": "cloud", "value": credential, "hosts": [provider.host, issuer.host]})
    settings = {
        "region": issuers.REGION if kind in CLAUDE_ON else None,
        "project": issuers.PROJECT if kind == "vertex" else None,
        "credential": {"secret_id": "cloud"},
    }
    api.patch("/providers/local", {"kind": kind, "base_url": provider.url, "auth": auth, **settings})
    api.patch("/models/fast", {"model": name or CLAUDE_ON.get(kind, "gpt-6-luna"), **changes})
    return credential
