"""Asks the operator's own classifier about some content."""

import asyncio
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx

from apps.core.data.text import well_formed
from apps.core.errors import SoitError
from apps.egress import guard
from apps.egress.client import Progress, open_client
from apps.egress.policy import EgressPolicy
from apps.egress.replies import ReplyTooLarge, parsed
from apps.policy.callers import Caller
from apps.secrets.models import Secret
from apps.secrets.resolver import resolve_secrets

logger = logging.getLogger(__name__)


class Unavailable(Exception):
    pass


@dataclass(frozen=True)
class Classifier:
    settings: Mapping[str, Any]
    egress: EgressPolicy
    secrets: Mapping[str, Secret]
    caller: Caller

    def action_for(self, direction: str) -> str:
        """Empty if it is not asked about this direction."""
        return self.settings["action"] if direction in self.settings["directions"] else ""

    async def flags(self, direction: str, ref: str, content: Any) -> bool:
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        who = self.caller.describe(untrusted=self.caller.run.untrusted)
        try:
            async with asyncio.timeout(self.settings["timeout_seconds"]):
                answer = await self._post(
                    {"direction": direction, "target": ref, "text": well_formed(text), **who}
                )
        except (SoitError, httpx.HTTPError, ReplyTooLarge, TimeoutError, ValueError) as error:
            logger.warning(
                "The classifier failed: %s", error if isinstance(error, SoitError) else type(error)
            )
            raise Unavailable from None
        if not (isinstance(answer, dict) and isinstance(answer.get("flagged"), bool)):
            logger.warning("The classifier's answer has no `flagged` that is true or false.")
            raise Unavailable
        return bool(answer["flagged"])

    async def _post(self, body: dict[str, Any]) -> Any:
        route = await guard.check_url(self.settings["url"], self.egress)
        ids = [secret.id for secret in self.secrets.values() if secret.name == self.settings["secret_id"]]
        resolved = await resolve_secrets(self.secrets, ids, route.destination.host, route.destination.port)
        headers = {"Authorization": f"Bearer {resolved.values[ids[0]]}"} if ids else {}
        async with (
            open_client(route, Progress(), fresh=False, scrubber=resolved.scrubber) as client,
            client.stream("POST", self.settings["url"], json=body, headers=headers) as response,
        ):
            return await parsed(response.raise_for_status())
