"""Sends one batch to a stream's receiver, and says what became of it."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

import httpx

from apps.core.data.text import clip, storable
from apps.core.errors import Code, SoitError
from apps.egress import replies
from apps.egress.client import Progress, open_client
from apps.egress.policy import EgressPolicy, load_policy
from apps.notifications import endpoints
from apps.outbox.consumers import DeliveryFailed
from apps.oversight.models import SiemStream
from apps.oversight.siem.events import Event
from apps.oversight.siem.formats import FORMATS, NotAReceipt, Receipt
from apps.ports import probes
from apps.ports.probes import Reason
from apps.ports.targets import Failure, fit_for_a_header, retry_after_in
from apps.secrets.models import Secret

TIMEOUT_SECONDS: float = probes.TIMEOUT_SECONDS
_MOST_REPLY_BYTES, _MOST_QUOTED_BYTES = 64 << 10, 300


@dataclass
class NotTaken(Exception):
    error: SoitError
    #: 0 if there was no answer.
    status: int = 0
    retry_after: float | None = None


@dataclass(frozen=True)
class Receiver:
    stream: SiemStream
    egress: EgressPolicy
    #: By name.
    secrets: Mapping[str, Secret]

    @classmethod
    def of(cls, stream: SiemStream) -> Self:
        return cls(stream, load_policy(stream.workspace), endpoints.secrets_of(stream))

    def encode(self, events: Sequence[Event]) -> bytes:
        return FORMATS[self.stream.format].encode(events)

    async def post(self, events: Sequence[Event], body: bytes) -> Receipt:
        """Raises `NotTaken` unless the receiver says that it has them."""
        batch_id = "bat_" + sha256(" ".join(event["id"] for event in events).encode()).hexdigest()[:32]
        try:
            request = await endpoints.request_to(
                self.stream, body, message_id=batch_id, egress=self.egress, secrets=self.secrets
            )
            return await self._send(request, body)
        except SoitError as error:
            raise NotTaken(error) from None
        except Failure as failure:
            raise NotTaken(failure.error) from None
        except DeliveryFailed as error:
            raise NotTaken(SoitError(Code.VALIDATION_ERROR, str(error))) from None

    async def _send(self, request: endpoints.Request, body: bytes) -> Receipt:
        kind, headers = FORMATS[self.stream.format], httpx.Headers(self._own_headers(request.secret_values))
        headers.update({"Content-Type": kind.content_type, **request.signature})
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                open_client(request.route, Progress(), fresh=False, owner=self.stream.id) as client,
                client.stream("POST", request.url, content=body, headers=dict(headers)) as response,
            ):
                answer = b""
                with suppress(replies.ReplyTooLarge):
                    answer = await replies.bytes_of(response, _MOST_REPLY_BYTES)
        except (httpx.HTTPError, TimeoutError) as error:
            raise probes.unanswered(error, request.route) from None
        if not response.is_success:
            raise self._refusal(response, answer)
        try:
            receipt = kind.receipt(answer, response.headers.get("Content-Type", "").lower())
        except NotAReceipt:
            message = f"It answered {response.status_code}, but not as such a receiver does."
            raise probes.fault(Reason.WRONG_PROTOCOL, f"{message} {kind.about_the_url}") from None
        return Receipt(max(receipt.rejected, 0), _quoted(receipt.message))

    def _own_headers(self, values: Mapping[str, str]) -> dict[str, str]:
        headers = {}
        for name, value in self.stream.headers.items():
            if isinstance(value, dict):
                secret = self.secrets[value["secret_id"]]
                value = value.get("prefix", "") + fit_for_a_header(values[secret.name], secret.id)
            headers[name] = value.strip()
        return headers

    def _refusal(self, response: httpx.Response, answer: bytes) -> NotTaken:
        error = probes.turned_down(
            response.status_code,
            has_credential=bool(self.stream.secret_names),
            about_the_url=FORMATS[self.stream.format].about_the_url,
        )
        is_a_page = "html" in response.headers.get("Content-Type", "").lower()
        # In protobuf, the message of OTLP's Status is its only text.
        if not is_a_page and (said := _quoted(answer.decode(errors="ignore"))):
            error = SoitError(error.code, f"{error.message} It said: {said}", error.details)
        return NotTaken(error, response.status_code, retry_after_in(response.headers))


def _quoted(text: str) -> str:
    return clip(storable(re.sub(r"[\s\x00-\x1f]+", " ", text).strip()), _MOST_QUOTED_BYTES)
