"""OAuth state: discovered authorization servers, tokens and pending consents."""

from django.db import models

from apps.tenancy.models import Membership, Scoped


class Authority(Scoped):
    """The authorization server behind one `auth` setting. A changed setting starts afresh."""

    id_prefix = "aut"

    key = models.CharField(max_length=64)
    #: Empty until it has been discovered.
    metadata = models.JSONField(default=dict)
    is_stale = models.BooleanField(default=False)
    #: The encrypted `client_id`, `client_secret` and `client_auth` of a dynamically registered client.
    sealed_client = models.BinaryField(null=True)

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["workspace", "key"], name="one_authority")]


class Connection(Scoped):
    """A member's OAuth tokens or, with no member, those of the client-credentials flow."""

    id_prefix = "con"

    authority = models.ForeignKey(Authority, models.CASCADE, related_name="connections")
    member = models.ForeignKey(Membership, models.CASCADE, null=True, related_name="+")
    sealed_tokens = models.BinaryField(null=True)
    #: Goes up with each token, so that a late rejection of an old token cannot invalidate the current one.
    generation = models.PositiveIntegerField(default=0)
    renew_at = models.DateTimeField(null=True)
    #: Until then, one process is fetching the next token and the others wait for it.
    renewing_until = models.DateTimeField(null=True)
    scopes = models.JSONField(default=list)
    #: Further scopes that the upstream has demanded in `insufficient_scope` errors.
    wanted_scopes = models.JSONField(default=list)
    secret_records = models.JSONField(default=list)

    class Meta(Scoped.Meta):
        constraints = [
            models.UniqueConstraint(fields=["authority", "member"], name="one_connection_each"),
            models.UniqueConstraint(
                fields=["authority"], condition=models.Q(member=None), name="one_own_connection"
            ),
        ]


class Authorization(Scoped):
    """A pending consent: a member has been redirected to the authorization server."""

    id_prefix = "azn"

    authority = models.ForeignKey(Authority, models.CASCADE, related_name="+")
    member = models.ForeignKey(Membership, models.CASCADE, related_name="+")
    state_hash = models.CharField(max_length=64, unique=True)
    sealed_verifier = models.BinaryField()
    scopes = models.JSONField()
