"""A client of Vault's KV v2 engine, which keeps itself signed in."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings

from apps.core.breaker import Breaker
from apps.core.errors import Code, SoitError

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 5
THREADS = 16
_TIMEOUT_SECONDS = 3
#: A token that is refused sooner than this after signing in lacks a right, and has not expired.
_FRESH_SECONDS = 1
_MAX_DELAY_SECONDS = 3600


class VaultDown(SoitError):
    """Vault cannot be used. The message is for any user, and `cause` is for the operator."""

    def __init__(self, state: str, cause: object) -> None:
        message = f"Vault {state}, so secrets cannot be used. The operator can run `soit check`."
        super().__init__(Code.SERVICE_UNAVAILABLE, message, {"retry_after": PAUSE_SECONDS})
        self.cause = f"Vault {state}: {cause}"


@dataclass(repr=False, eq=False)
class Vault:
    address: str
    mount: str
    prefix: str
    token: str
    role_id: str
    secret_id: str
    approle_mount: str
    namespace: str
    ca_bundle: str
    _breaker: Breaker = field(default_factory=Breaker, init=False)
    _signing_in: threading.Lock = field(default_factory=threading.Lock, init=False)
    _signed_in_at: float = field(default=float("-inf"), init=False)
    _logged_state: str = field(default="", init=False)

    def __post_init__(self) -> None:
        import requests

        self._session = requests.Session()
        self._session.trust_env, self._session.verify = False, self.ca_bundle or True
        self._session.mount(self.address, requests.adapters.HTTPAdapter(pool_maxsize=2 * THREADS))

    def read(self, path: str, version: int) -> str | None:
        """Reads one version of a value. None if that version never existed, or has been deleted."""
        found = self._ask(
            lambda client: client.secrets.kv.v2.read_secret_version(
                f"{self.prefix}/{path}", version, self.mount, raise_on_deleted_version=True
            ),
            attempts=2,
        )
        value = found and found["data"]["data"].get("value")
        return value if isinstance(value, str) else None

    def write(self, path: str, value: str) -> int:
        """Writes a value and returns its version."""
        written = self._ask(
            lambda client: client.secrets.kv.v2.create_or_update_secret(
                f"{self.prefix}/{path}", {"value": value}, mount_point=self.mount
            )
        )
        if not (isinstance(written, dict) and "version" in (written.get("data") or ())):
            raise VaultDown("is not set up", f"there is no KV version 2 engine at {self.mount}/")
        return int(written["data"]["version"])

    def destroy(self, path: str) -> None:
        self._ask(
            lambda client: client.secrets.kv.v2.delete_metadata_and_all_versions(
                f"{self.prefix}/{path}", self.mount
            )
        )

    def token_facts(self) -> dict[str, Any]:
        if not isinstance(facts := self._ask(lambda client: client.auth.token.lookup_self()), dict):
            raise VaultDown("is not set up", "what answers at its address is not Vault")
        return dict(facts["data"])

    def renew(self) -> float:
        """Renews the token if possible. Returns the seconds that it has left, or 0 if it never expires."""
        if not (facts := self.token_facts()).get("renewable"):
            return float(facts["ttl"])
        return float(self._ask(lambda client: client.auth.token.renew_self())["auth"]["lease_duration"])

    def _ask(self, request: Callable[[Any], Any], attempts: int = 1) -> Any:
        """Sends a request to Vault.

        Returns None if the path does not exist, and raises `VaultDown` on failure.
        """
        for _ in range(attempts - 1):
            with suppress(VaultDown):
                return self._ask(request)
        from hvac import exceptions

        try:
            with self._breaker.attempt():
                answer = self._signed_in(request)
        except exceptions.InvalidPath:
            return None
        except exceptions.VaultDown as error:
            raise self._down("is sealed", error) from None
        except (exceptions.Forbidden, exceptions.Unauthorized, exceptions.InvalidRequest) as error:
            raise self._down("refuses SOIT's credentials", error) from None
        except (exceptions.VaultError, ConnectionError) as error:
            raise self._down("cannot be reached", error) from None
        self._logged_state = ""
        return answer

    def _signed_in(self, request: Callable[[Any], Any]) -> Any:
        import requests
        from hvac.exceptions import Forbidden

        try:
            if token := self.token:
                try:
                    return request(self._client(token))
                except Forbidden:
                    if not self.role_id:
                        raise
            return request(self._client(self._token_after(token)))
        except requests.RequestException as error:
            raise ConnectionError(str(error)) from None

    def _token_after(self, refused: str) -> str:
        """Returns a token to replace a refused one. Only one of the threads that were refused signs in."""
        with self._signing_in:
            if self.token == refused and time.monotonic() - self._signed_in_at > _FRESH_SECONDS:
                answer = self._client("").auth.approle.login(
                    self.role_id, self.secret_id, use_token=False, mount_point=self.approle_mount
                )
                self.token, self._signed_in_at = answer["auth"]["client_token"], time.monotonic()
            return self.token

    def _client(self, token: str) -> Any:
        import hvac

        return hvac.Client(
            self.address,
            token,
            verify=self._session.verify,
            timeout=_TIMEOUT_SECONDS,
            session=self._session,
            namespace=self.namespace or None,
        )

    def _down(self, state: str, error: Exception) -> VaultDown:
        down = VaultDown(state, " ".join(str(error).split())[:300])
        # An outage is logged once, and not for each call.
        if state != self._logged_state:
            self._logged_state = state
            logger.error("%s", down.cause)
        return down


_clients: dict[tuple[str, ...], Vault] = {}


def present() -> Vault | None:
    if (given := settings.SOIT_VAULT) is None:
        return None
    key = tuple(given.values())
    return _clients.get(key) or _clients.setdefault(key, Vault(**given))


def keep_signed_in() -> None:
    """Renews the token for as long as the process runs, so that it does not expire while unused."""

    def renew(vault: Vault) -> None:
        delay: float = 1
        while True:
            try:
                delay = min(vault.renew() / 3 or _MAX_DELAY_SECONDS, _MAX_DELAY_SECONDS)
            except VaultDown:
                delay = min(delay, PAUSE_SECONDS)
            except Exception:
                logger.exception("Vault's token could not be renewed")
                delay = 60
            time.sleep(delay)

    if (vault := present()) is not None:
        threading.Thread(target=renew, args=[vault], name="vault", daemon=True).start()
