"""Exchanges a provider's credential for a short-lived token, through egress."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import httpx

from apps.core.errors import Code, SoitError
from apps.egress.client import Progress, open_client
from apps.egress.guard import Route
from apps.egress.replies import ReplyTooLarge, parsed
from apps.secrets.forms import is_costly
from apps.secrets.scrubber import Scrubber

TIMEOUT_SECONDS = 15
FORM = {"Content-Type": "application/x-www-form-urlencoded"}

_MOST_BYTES = 100_000
_TOKEN = re.compile(r"[!-~]{8,16000}")
#: Only a short code is quoted from a refusal, since any other text could echo a credential.
_ERROR_CODE = re.compile(r"(?:\"error\"\s*:\s*\"|'error': '|<Code>)([A-Za-z_]{1,40})[\"'<]")


@dataclass(frozen=True)
class Issued:
    #: A bearer token, or else the parts of a set of keys.
    parts: Sequence[str] = field(repr=False)
    #: How long it may be used.
    seconds: float


class NoToken(SoitError):
    """The issuer gave no token. That is the provider's failure, so another may be tried."""

    def __init__(self, message: str, *, may_pass: bool) -> None:
        super().__init__(Code.PROVIDER_ERROR, message)
        self.may_pass = may_pass


@dataclass(frozen=True)
class TokenEndpoint:
    url: str
    route: Route
    scrubber: Scrubber

    async def post(self, body: bytes, headers: Mapping[str, str]) -> Any:
        """Returns the answer's JSON, or else its text. Raises `NoToken` unless its status is 200."""
        host = self.route.destination
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                open_client(self.route, Progress(), fresh=True, scrubber=self.scrubber) as client,
                client.stream("POST", self.url, content=body, headers=headers) as response,
            ):
                answer = await parsed(response, _MOST_BYTES, issued=("access_token",))
        except (httpx.HTTPError, TimeoutError, ReplyTooLarge) as error:
            message = f"{host} did not answer the request for a token: {type(error).__name__}."
            raise NoToken(message, may_pass=True) from None
        if (status := response.status_code) == 200:
            return answer
        code = f" {found[1]}" if (found := _ERROR_CODE.search(str(answer))) else ""
        may_pass = status == 429 or status >= 500
        advice = "Try again later." if may_pass else "An owner can check the provider's credential and auth."
        raise NoToken(f"{host} gave no token: it answered {status}{code}. {advice}", may_pass=may_pass)

    async def grant(self, form: Mapping[str, str]) -> Issued:
        """Makes one of OAuth's token requests."""
        answer = await self.post(urlencode(form).encode(), FORM)
        answer = answer if isinstance(answer, dict) else {}
        life = str(answer.get("expires_in"))
        return self.issued(
            [answer.get("access_token")], int(life) if re.fullmatch("[0-9]{1,9}", life) else 300
        )

    def issued(self, parts: Sequence[Any], seconds: float) -> Issued:
        if not all(isinstance(one, str) and _TOKEN.fullmatch(one) and not is_costly(one) for one in parts):
            message = (
                f"{self.route.destination} did not answer with a token. An owner can check auth.token_url."
            )
            raise NoToken(message, may_pass=False)
        return Issued(parts, seconds)
