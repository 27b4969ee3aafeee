"""The cloud identity of the machine that SOIT runs on. Only the operator can lend it to a tenant."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from django.conf import settings

from apps.core.errors import Code, SoitError
from apps.core.http.hosts import HostPattern
from apps.egress.urls import destination_of
from apps.llm.auth.exchange import Issued, NoToken
from apps.llm.auth.google import SCOPE

logger = logging.getLogger(__name__)

#: The makers' libraries renew what they hand out some minutes before it expires.
_GOOD_FOR_SECONDS = 60


def require(tenant: str, urls: Iterable[str]) -> None:
    """Raises unless the operator lets this tenant's providers use the identity at these URLs."""
    lent = [HostPattern.parse(host) for name, host in settings.SOIT_MACHINE_IDENTITY if name == tenant]
    for to in map(destination_of, urls):
        if not any(pattern.matches(to.host, to.port) for pattern in lent):
            raise SoitError(
                Code.FORBIDDEN,
                f"This tenant may not use the machine's own identity at {to}. "
                f"The operator can add {tenant}={to} to SOIT_MACHINE_IDENTITY.",
            )


async def identity_at(cloud: str) -> Issued:
    """The libraries ask the machine's own services, which no workspace chose, so this is not egress."""
    try:
        return Issued(await asyncio.to_thread(SOURCES[cloud]), _GOOD_FOR_SECONDS)
    except Exception as error:
        logger.error("The machine's identity at %s could not be read: %s", cloud, type(error).__name__)
        message = f"The machine has no identity at {cloud} that SOIT can use. The operator can check it."
        raise NoToken(message, may_pass=True) from None


@cache
def _aws_session() -> Any:
    import botocore.session

    return botocore.session.get_session()


def _of_aws() -> list[str]:
    keys = _aws_session().get_credentials().get_frozen_credentials()
    return [keys.access_key, keys.secret_key, *filter(None, [keys.token])]


@cache
def _google_credentials() -> Any:
    import google.auth

    return google.auth.default([SCOPE])[0]


def _of_google() -> list[str]:
    from google.auth.transport.requests import Request

    if not (credentials := _google_credentials()).valid:
        credentials.refresh(Request())
    return [credentials.token]


SOURCES: dict[str, Callable[[], list[str]]] = {"AWS": _of_aws, "Google": _of_google}
