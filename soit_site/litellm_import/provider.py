"""A provider as the manifest will have it, before it is named."""

from dataclasses import dataclass, field

from soit_site.litellm_import.headers import Headers
from soit_site.litellm_import.secrets import Secret


@dataclass
class Provider:
    """Deployments whose providers are equal share one."""

    #: LiteLLM's prefix, after which it is named.
    prefix: str
    kind: str
    #: Where its calls go.
    url: str = ""
    #: Its fields in the manifest that refer to no secret, such as `base_url` and `region`.
    fields: dict[str, str] = field(default_factory=dict)
    auth: dict[str, str] = field(default_factory=dict)
    credential: Secret | None = None
    headers: Headers = field(default_factory=dict)
    #: Where else its credential goes: for a token, or for the list of models.
    other_urls: list[str] = field(default_factory=list)
    #: The reasons for its missing values. Without these, two that lack different variables would be equal.
    missing: list[str] = field(default_factory=list)
