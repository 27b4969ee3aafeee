from collections.abc import Callable
from contextlib import nullcontext
from datetime import datetime, timedelta
from typing import Any, ClassVar

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import models, transaction
from django.db.models.functions import Now
from django.utils import timezone

from apps.accounts.devices import device_of
from apps.core.models import Row

#: These addresses are the product's own, and never a person's.
SERVICE_DOMAIN, CLOSED_DOMAIN = "service.invalid", "closed.invalid"


def normalise_email(email: str) -> str:
    return email.strip().lower()


def name_for_reading(email: str) -> str:
    """A person's address, or a service account's name in place of its made-up address."""
    return f"{email.partition('@')[0]} (service account)" if email.endswith(f".{SERVICE_DOMAIN}") else email


def is_address(email: str) -> bool:
    """Whether this can be a person's address. Normalise it first: lower-casing can make it longer."""
    try:
        validate_email(email)
    except ValidationError:
        return False
    return len(email) <= 254 and not email.endswith((f".{SERVICE_DOMAIN}", f"@{CLOSED_DOMAIN}"))


class UserManager(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> "User":
        return self.get(email=normalise_email(username or ""))


#: Called in the transaction that saves a password which was set outside the services.
on_password_set_by_operator: list[Callable[["User"], None]] = []


class User(Row, AbstractBaseUser):
    id_prefix = "usr"

    email = models.EmailField(unique=True)
    is_active = models.BooleanField(default=True)
    is_instance_admin = models.BooleanField(default=False)
    #: True for the user behind a service account, which never signs in.
    is_service = models.BooleanField(default=False, db_default=False)
    #: True for the first admin, whose address and password the operator chose.
    is_from_operator = models.BooleanField(default=False, db_default=False)
    email_verified_at = models.DateTimeField("address verified", null=True)
    #: Enrolling ends every other sign-in, so while this is set each live one has shown a code.
    mfa_since = models.DateTimeField("second factor since", null=True)
    last_active_at = models.DateTimeField("last active", null=True)
    #: When the account will be erased. Until then its user can sign in only to cancel that.
    closes_at = models.DateTimeField("closes", null=True)

    _password: str | None

    objects: ClassVar[UserManager] = UserManager()

    USERNAME_FIELD = EMAIL_FIELD = "email"

    class Meta:
        verbose_name = "account"

    def save(self, **kwargs: Any) -> None:
        """A new password that is set outside the services, by `changepassword`, ends every sign-in."""
        is_reset = self._password is not None and not self._state.adding and not kwargs.get("update_fields")
        with transaction.atomic() if is_reset else nullcontext():
            super().save(**kwargs)
            if is_reset:
                for listener in on_password_set_by_operator:
                    listener(self)

    @property
    def may_be_squatted(self) -> bool:
        """Whether someone other than the address's owner may have set up this account."""
        return self.email_verified_at is None and not self.is_from_operator

    def locked(self) -> "User":
        """Locks and re-reads the user's row, which serialises changes to the account and new sign-ins."""
        return User.objects.select_for_update(no_key=True).get(id=self.id)

    def has_perm(self, perm: str, obj: object = None) -> bool:
        """Django's global permissions grant nothing here: rights come from a role in a workspace."""
        return False

    def has_module_perms(self, app_label: str) -> bool:
        return False


class Method(models.TextChoices):
    PASSWORD = "password"
    SSO = "sso", "Single sign-on"


class TokenScope(models.TextChoices):
    """What a sign-in's tokens may do. All but `ACCOUNT` are limited to one membership."""

    ACCOUNT = "account", "Do all that the person can"
    RUN = "run", "Call models, tools and agents"
    MCP = "mcp", "Call tools and agents over MCP"


class SignIn(Row):
    """One sign-in, by a person or by an app for them. Its tokens and its cookie work only while it lives."""

    id_prefix = "ses"

    user = models.ForeignKey(User, models.CASCADE, related_name="sign_ins")
    method = models.CharField(
        max_length=16, choices=Method, default=Method.PASSWORD.value, db_default="password"
    )
    expires_at = models.DateTimeField("expires")
    revoked_at = models.DateTimeField(null=True)
    end_reason = models.CharField(max_length=32, blank=True, default="", db_default="")
    last_active_at = models.DateTimeField("last active", null=True)
    idle_minutes = models.PositiveIntegerField(null=True)
    #: When the sign-in ends for being idle, unless it is used before then.
    idle_until = models.DateTimeField(null=True)
    #: The refresh token that was used last.
    last_refresh_id = models.CharField(max_length=40, blank=True, default="", db_default="")
    address = models.CharField(max_length=64, blank=True)
    user_agent = models.CharField(max_length=256, blank=True)
    scope = models.CharField(
        max_length=16, choices=TokenScope, default=TokenScope.ACCOUNT.value, db_default="account"
    )
    #: For an app, the sign-in that let it in. Revoking that one revokes this one.
    parent_id = models.CharField(max_length=40, blank=True, default="", db_default="")
    client_id = models.CharField(max_length=40, blank=True, default="", db_default="")
    #: The app's name, as it gave it.
    app = models.CharField(max_length=100, blank=True, default="", db_default="")
    #: The membership that a limited sign-in acts as. Whoever leaves and joins again has another.
    member_id = models.CharField(max_length=40, blank=True, default="", db_default="")
    workspace_id = models.CharField(max_length=40, blank=True, default="", db_default="")
    #: If set, its tokens work only at this MCP server's own address.
    mcp_server = models.CharField("MCP server", max_length=64, blank=True, default="", db_default="")

    class Meta:
        verbose_name = "session"

    def __str__(self) -> str:
        return self.id

    @property
    def device(self) -> str:
        return f"App: {self.app}" if self.app else device_of(self.user_agent)

    @property
    def may(self) -> str:
        return f"Call the tools of {self.mcp_server}" if self.mcp_server else self.get_scope_display()

    @property
    def is_limited(self) -> bool:
        return self.scope != TokenScope.ACCOUNT


class InstanceSignIn(SignIn):
    """A proxy that gives the admin a section for all users' sign-ins."""

    class Meta:
        proxy = True
        verbose_name = "session"


class RefreshToken(Row):
    id_prefix = "rft"

    sign_in = models.ForeignKey(SignIn, models.CASCADE, related_name="refresh_tokens")
    token_hash = models.CharField(max_length=64, unique=True)
    used_at = models.DateTimeField(null=True)


class AccessToken(Row):
    """A limited sign-in's access token. Those of other sign-ins are signed, and not stored."""

    id_prefix = "atk"

    sign_in = models.ForeignKey(SignIn, models.CASCADE, related_name="access_tokens")
    token_hash = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField(db_index=True)


class Ticket(Row):
    """A single-use token for one purpose."""

    id_prefix = "tkt"

    class Purpose(models.TextChoices):
        CHALLENGE = "challenge"
        RESET = "reset"
        VERIFICATION = "verification"

    user = models.ForeignKey(User, models.CASCADE, related_name="tickets")
    purpose = models.CharField(max_length=16, choices=Purpose)
    token_hash = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()
    #: For a challenge, how the first step was passed.
    method = models.CharField(max_length=16, blank=True)
    #: True if the token was sent only by mail, so that using it proves the address.
    was_mailed = models.BooleanField(default=False)


class SecondFactor(Row):
    """A user's TOTP secret and recovery codes. In force only once the user's `mfa_since` is set."""

    id_prefix = "mfa"

    user = models.OneToOneField(User, models.CASCADE, related_name="+")
    sealed_secret = models.BinaryField()
    #: The sign-in that began the enrolment, and alone may finish it.
    sign_in_id = models.CharField(max_length=40)
    #: The time step of the last code that was taken. No code up to it works again.
    last_step = models.BigIntegerField(default=0)
    recovery_hashes = models.JSONField(default=list)


class SsoIdentity(Row):
    id_prefix = "sso"

    user = models.ForeignKey(User, models.CASCADE, related_name="sso_identities")
    issuer = models.CharField(max_length=255)
    subject = models.CharField(max_length=255)
    #: The user's groups, as the identity provider named them at the last sign-in.
    groups = models.JSONField(default=list)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["issuer", "subject"], name="one_identity"),
            models.UniqueConstraint(fields=["issuer", "user"], name="one_identity_each"),
        ]


class Strike(Row):
    """A failed or unfinished attempt that counts toward the throttle of an account or an IP address."""

    id_prefix = "stk"

    key = models.CharField(max_length=64)
    #: True while the attempt is still in progress.
    is_open = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["key", "created_at"])]


class Submission(Row):
    """A form that was posted. Its id is a digest of the form's one-time token and its fields."""

    id_prefix = "sub"
    RESPONSE_KEPT = timedelta(hours=1)

    is_done = models.BooleanField(default=False)
    #: Encrypted with a key that only the same submission gives.
    response = models.BinaryField(null=True)
    #: The workspace that the response shows, if any.
    workspace_id = models.CharField(max_length=40, blank=True)
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        indexes = [
            models.Index(
                fields=["created_at"],
                condition=models.Q(response__isnull=False),
                name="submission_with_response",
            )
        ]


def is_live(now: datetime | Now, through: str = "", **more: Any) -> models.Q:
    """A filter for live sign-ins. `through` is the lookup path to them, such as `user__sign_ins__`."""
    tests = {"revoked_at__isnull": True, "expires_at__gt": now, **more}
    is_in_use = models.Q(**{f"{through}idle_until__isnull": True}) | models.Q(
        **{f"{through}idle_until__gt": now}
    )
    return models.Q(**{through + name: value for name, value in tests.items()}) & is_in_use


def live_sign_ins() -> models.QuerySet[SignIn]:
    return SignIn.objects.filter(is_live(timezone.now()), user__is_active=True)


def people() -> models.QuerySet[User]:
    return User.objects.filter(is_active=True, is_service=False)
