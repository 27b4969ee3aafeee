"""Django's session store, keyed by the cookie's hash so that a leaked table signs nobody in."""

from typing import Any

from django.contrib.sessions.backends import db
from django.utils import timezone

from apps.core.crypto.tokens import hash_token


def _row_key(cookie: str) -> str:
    # No cookie has a dash, so a row's key never passes for one.
    return f"h-{hash_token(cookie)[:38]}"


def _row_keys(cookie: str | None) -> list[str]:
    """The keys that a cookie's row may have. Release 0.1 stored rows under the unhashed cookie."""
    return [_row_key(cookie), cookie] if cookie and cookie.isalnum() else []


class SessionStore(db.SessionStore):
    _is_unhashed = False

    def _get_session_from_db(self) -> Any:
        row = self.model.objects.filter(
            pk__in=_row_keys(self.session_key), expire_date__gt=timezone.now()
        ).first()
        if row is None:
            self._session_key = None
        self._is_unhashed = row is not None and row.pk == self.session_key
        return row

    def create(self) -> None:
        self._is_unhashed = False
        super().create()

    def exists(self, session_key: str) -> bool:
        return self.model.objects.filter(pk__in=_row_keys(session_key)).exists()

    def create_model_instance(self, data: dict[str, Any]) -> Any:
        row = super().create_model_instance(data)
        row.pk = row.pk if self._is_unhashed else _row_key(row.pk)
        return row

    def delete(self, session_key: str | None = None) -> None:
        self.model.objects.filter(pk__in=_row_keys(session_key or self.session_key)).delete()
