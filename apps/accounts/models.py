from typing import Any, ClassVar

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.utils import timezone

from apps.core.models import Row


def normalise_email(email: str) -> str:
    return email.strip().lower()


class UserManager(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> "User":
        return self.get(email=normalise_email(username or ""))


class User(Row, AbstractBaseUser):
    id_prefix = "usr"

    email = models.EmailField(unique=True)
    is_active = models.BooleanField(default=True)
    is_instance_admin = models.BooleanField(default=False)

    _password: str | None

    objects: ClassVar[UserManager] = UserManager()

    USERNAME_FIELD = EMAIL_FIELD = "email"

    def save(self, **kwargs: Any) -> None:
        """A new password that is set outside the services, by `changepassword`, ends every sign-in."""
        if self._password is not None and not self._state.adding and not kwargs.get("update_fields"):
            self.sign_ins.filter(revoked_at=None).update(revoked_at=timezone.now())
        super().save(**kwargs)

    def has_perm(self, perm: str, obj: object = None) -> bool:
        """Django's global permissions grant nothing here: rights come from a role in a workspace."""
        return False

    def has_module_perms(self, app_label: str) -> bool:
        return False


class SignIn(Row):
    """One sign-in. Its tokens and its cookie work only while it is live."""

    id_prefix = "ses"

    user = models.ForeignKey(User, models.CASCADE, related_name="sign_ins")
    expires_at = models.DateTimeField()
    revoked_at = models.DateTimeField(null=True)
    address = models.CharField(max_length=64, blank=True)
    user_agent = models.CharField(max_length=256, blank=True)

    def __str__(self) -> str:
        return self.id


class RefreshToken(Row):
    id_prefix = "rft"

    sign_in = models.ForeignKey(SignIn, models.CASCADE, related_name="refresh_tokens")
    token_hash = models.CharField(max_length=64, unique=True)
    used_at = models.DateTimeField(null=True)


def live_sign_ins() -> models.QuerySet[SignIn]:
    return SignIn.objects.filter(revoked_at=None, expires_at__gt=timezone.now(), user__is_active=True)
