"""What a connection test found, and what to change. No message quotes the upstream."""

import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import httpx
from rest_framework import serializers

from apps.audit import services as audit
from apps.audit.models import Outcome
from apps.core.errors import Code, SoitError
from apps.egress.guard import Route
from apps.egress.verdicts import Verdict
from apps.tenancy.actors import Actor
from apps.tenancy.models import Named

TIMEOUT_SECONDS = 15


class Reason(StrEnum):
    OK = "ok"
    HOST_NOT_ALLOWED = "host_not_allowed"
    HOST_BLOCKED = "host_blocked"
    PRIVATE_ADDRESS = "private_address"
    FORBIDDEN_ADDRESS = "forbidden_address"
    DNS = "dns"
    SECRET_MISSING = "secret_missing"
    SECRET_NOT_BOUND = "secret_not_bound"
    SECRET_UNUSABLE = "secret_unusable"
    NO_CONNECTION = "no_connection"
    PROXY = "proxy"
    TLS = "tls"
    TIMEOUT = "timeout"
    UNAUTHORIZED = "unauthorized"
    OAUTH = "oauth"
    WRONG_URL = "wrong_url"
    WRONG_PROTOCOL = "wrong_protocol"
    UNAVAILABLE = "unavailable"
    TOOLS_CHANGED = "tools_changed"


_OF_VERDICTS: dict[str, Reason] = {
    Verdict.NOT_LISTED: Reason.HOST_NOT_ALLOWED,
    Verdict.BLOCKED: Reason.HOST_BLOCKED,
    Verdict.PRIVATE: Reason.PRIVATE_ADDRESS,
    Verdict.OUTSIDE_NETWORKS: Reason.FORBIDDEN_ADDRESS,
    Verdict.FORBIDDEN_ADDRESS: Reason.FORBIDDEN_ADDRESS,
    Verdict.UNRESOLVED: Reason.DNS,
}
_OF_CODES = {
    Code.SECRET_NOT_FOR_HOST: Reason.SECRET_NOT_BOUND,
    Code.VALIDATION_ERROR: Reason.SECRET_UNUSABLE,
    Code.SERVICE_UNAVAILABLE: Reason.SECRET_UNUSABLE,
}


@dataclass(frozen=True)
class Finding:
    reason: Reason
    message: str
    #: The names of the models or the tools that the upstream lists.
    offered: Sequence[str] = ()
    #: The cause of a failure, in the form in which a refused step records it.
    cause: dict[str, Any] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return self.reason is Reason.OK

    @classmethod
    def of(cls, error: SoitError) -> "Finding":
        details = error.details
        cause: dict[str, Any] = {
            name: details[name] for name in ("host", "port", "secret_id") if name in details
        }
        if error.code is Code.EGRESS_DENIED:
            cause["verdict"] = details["reason"]
            reason = _OF_VERDICTS.get(details["reason"], Reason.WRONG_URL)
        else:
            # Only a failure to fetch a token comes with no fault and no known code.
            reason = Reason(details.get("fault") or _OF_CODES.get(error.code, Reason.OAUTH))
        return cls(reason, error.message, cause={**cause, "code": error.code.value})


class ConnectionTestSerializer(serializers.Serializer[Any]):
    ok = serializers.BooleanField()
    reason = serializers.ChoiceField([reason.value for reason in Reason])
    message = serializers.CharField(help_text="What was found, and after a failure what to change.")
    offered = serializers.ListField(
        child=serializers.CharField(), help_text="The names of the models or the tools that it lists."
    )


def recorded(actor: Actor, row: Named, action: str, finding: Finding) -> Finding:
    outcome = Outcome.SUCCEEDED if finding.ok else Outcome.FAILED
    audit.event(actor, action, row, {"reason": finding.reason.value}, outcome=outcome).save()
    return finding


def fault(reason: Reason, message: str) -> SoitError:
    return SoitError(Code.PROVIDER_ERROR, message, {"fault": reason.value})


def unanswered(error: Exception, route: Route) -> SoitError:
    host = route.destination
    if isinstance(error, httpx.ProxyError) or (route.via_proxy and _is_refusal(error)):
        advice = "The operator can check SOIT_PROXY_URL and its rules."
        return fault(Reason.PROXY, f"The proxy made no connection to {host}. {advice}")
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        advice = "Check its address, and that no firewall drops this server's requests."
        return fault(Reason.TIMEOUT, f"{host} did not answer in time. {advice}")
    if any(isinstance(one, ssl.SSLCertVerificationError) for one in _causes(error)):
        advice = "The operator can add a private authority to SOIT_CA_BUNDLE."
        return fault(
            Reason.TLS,
            f"The certificate of {host} is not trusted, has expired or is for another name. {advice}",
        )
    if _is_refusal(error):
        advice = "Check the host and the port, and that it is running."
        return fault(Reason.NO_CONNECTION, f"No connection could be made to {host}. {advice}")
    if isinstance(error, httpx.ConnectError):
        advice = "If it serves plain HTTP, begin the URL with http://."
        return fault(Reason.TLS, f"No TLS connection could be agreed with {host}. {advice}")
    advice = "Check the port, and whether the URL should begin with https://."
    return fault(Reason.WRONG_PROTOCOL, f"{host} hung up, or did not answer in HTTP. {advice}")


def turned_down(answered: int, *, amounts_to: int = 0, has_credential: bool, about_the_url: str) -> SoitError:
    status = amounts_to or answered
    if status in (401, 403) and not has_credential:
        reason, advice = Reason.SECRET_MISSING, "It wants a credential, and none is set. Give it one."
    elif status in (401, 403):
        reason, advice = Reason.UNAUTHORIZED, "Check the credential's value, and what it may do there."
    elif 300 <= status < 400:
        reason, advice = Reason.WRONG_URL, "Redirects are not followed: give the final address."
    elif status in (404, 405, 410):
        reason, advice = Reason.WRONG_URL, about_the_url
    elif status in (402, 408, 429) or status >= 500:
        reason, advice = Reason.UNAVAILABLE, "Check the service and your account there, or try again later."
    else:
        reason, advice = Reason.WRONG_PROTOCOL, about_the_url
    return fault(reason, f"It answered {answered}. {advice}")


def _is_refusal(error: Exception) -> bool:
    is_about_tls = any(isinstance(one, ssl.SSLError) for one in _causes(error))
    return isinstance(error, httpx.ConnectError) and not is_about_tls


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
