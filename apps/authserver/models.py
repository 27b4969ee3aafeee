from django.db import models

from apps.accounts.models import SignIn
from apps.core.models import Row


class Client(Row):
    """An app that has registered itself. Anyone can do that, and it gives no access."""

    id_prefix = "app"

    name = models.CharField(max_length=100)
    redirect_uris = models.JSONField()
    #: Empty for a public client, such as one on a person's own computer.
    secret_hash = models.CharField(max_length=64, blank=True)
    #: When someone last let it in.
    allowed_at = models.DateTimeField(null=True, db_index=True)

    @property
    def client_id(self) -> str:
        """The name under which oauthlib reads the id."""
        return self.id


class AuthorizationCode(Row):
    """A person's consent, on its way to the app. The app trades it, once, for a sign-in."""

    id_prefix = "cod"

    code_hash = models.CharField(max_length=64, unique=True)
    client_id = models.CharField(max_length=40)
    #: The browser's sign-in, in which the person agreed.
    sign_in = models.ForeignKey(SignIn, models.CASCADE, related_name="+")
    member_id = models.CharField(max_length=40, blank=True)
    mcp_server = models.CharField(max_length=64, blank=True)
    redirect_uri = models.TextField()
    #: PKCE's challenge, by the method S256.
    challenge = models.CharField(max_length=43)
    expires_at = models.DateTimeField(db_index=True)
    #: The sign-in that it was traded for.
    traded_for = models.CharField(max_length=40, blank=True)


class DeviceRequest(Row):
    """A `soit login` on a machine with no browser, which waits for a person to enter its code on another."""

    id_prefix = "dvc"

    device_code_hash = models.CharField(max_length=64, unique=True)
    user_code_hash = models.CharField(max_length=64, unique=True)
    #: Where it asked from.
    address = models.CharField(max_length=64, blank=True)
    expires_at = models.DateTimeField(db_index=True)
    polled_at = models.DateTimeField(null=True)
    #: The browser's sign-in, once the person has answered.
    sign_in = models.ForeignKey(SignIn, models.CASCADE, null=True, related_name="+")
    is_allowed = models.BooleanField(default=False)
