"""The outcomes of an egress check, and the message for each refusal."""

from enum import StrEnum

from apps.core.errors import Code, SoitError


class Verdict(StrEnum):
    ALLOWED = "allowed"
    ALLOWED_PRIVATE = "allowed_private"
    BLOCKED = "blocked"
    NOT_LISTED = "not_listed"
    NOT_LISTED_BY_TENANT = "not_listed_by_tenant"
    MALFORMED = "malformed_url"
    SCHEME = "scheme"
    USERINFO = "userinfo"
    UNRESOLVED = "unresolved"
    PRIVATE = "private_address"
    OUTSIDE_NETWORKS = "outside_private_networks"
    FORBIDDEN_ADDRESS = "forbidden_address"

    @property
    def allows(self) -> bool:
        return self in (Verdict.ALLOWED, Verdict.ALLOWED_PRIVATE)


REASONS = {
    Verdict.BLOCKED: (
        "it is on the workspace's or the tenant's block list. An owner can see both under Admin > Egress."
    ),
    Verdict.NOT_LISTED: "it is not on this workspace's allowlist. An owner can add it under Admin > Egress.",
    Verdict.NOT_LISTED_BY_TENANT: "it is not on the tenant's allowlist, which only its admins can add to.",
    Verdict.MALFORMED: "it is not a well-formed URL. Check its host and port.",
    Verdict.SCHEME: "only http:// and https:// URLs are allowed.",
    Verdict.USERINFO: "a URL may not hold a user name or a password. Store the credential as a secret.",
    Verdict.UNRESOLVED: "its name could not be looked up. Check the spelling, and this server's DNS.",
    Verdict.PRIVATE: (
        "it has a private address. An owner can list its host:port as private under Admin > Egress."
    ),
    Verdict.OUTSIDE_NETWORKS: "its address is outside SOIT_PRIVATE_NETWORKS. The operator can add the range.",
    Verdict.FORBIDDEN_ADDRESS: (
        "it has a link-local, metadata or reserved address, which can never be allowed."
    ),
}


class EgressDenied(SoitError):
    """A request that egress refused. It names only the host: the rest of a URL may be private."""

    def __init__(self, verdict: Verdict, host: str = "", port: int | None = None) -> None:
        self.verdict = verdict
        super().__init__(
            Code.EGRESS_DENIED,
            f"Egress to {host or 'this URL'} is denied: {REASONS[verdict]}",
            {"reason": verdict.value, "host": host, **({"port": port} if port else {})},
        )
