"""Who may do what. A key is bound by both tables: its holder's role and its own scopes."""

from enum import Enum

from django.db import models


class Role(models.TextChoices):
    """In rising order: of several that the identity provider's groups map to, the last wins."""

    USER = "user"
    VIEWER = "viewer"
    AUDITOR = "auditor"
    DEV = "dev"
    ADMIN = "admin"
    OWNER = "owner"


class Scope(models.TextChoices):
    RUN = "run"
    READ = "read"
    WRITE = "write"
    ADMIN = "admin"


class Action(Enum):
    """Each value finishes the sentence "You may not …"."""

    READ_OWN = "read your own runs"
    SELF_SERVICE = "manage your own keys and settings, or read your own spend"
    READ = "read definitions, runs and costs"
    AUDIT = "read the audit or the content of other people's runs"
    RUN = "run agents or call tools and models"
    BUILD = "build agents and workflows"
    GOVERN = "change policy, secrets, providers, models or tools"
    INTERVENE = "answer for calls in doubt, or stop and resume other people's runs"
    MANAGE_MEMBERS = "manage members, groups, grants or service accounts"


_MEMBER = frozenset({Action.READ_OWN, Action.SELF_SERVICE})
_READER = _MEMBER | {Action.READ}

ROLE_ACTIONS: dict[str, frozenset[Action]] = {
    # A user runs only what a grant gives them. See `ledger.access.rights`.
    Role.USER: _MEMBER | {Action.RUN},
    Role.VIEWER: _READER,
    Role.AUDITOR: _READER | {Action.AUDIT},
    Role.DEV: _READER | {Action.RUN, Action.BUILD},
    Role.ADMIN: frozenset(Action),
    Role.OWNER: frozenset(Action),
}

SCOPE_ACTIONS: dict[str, frozenset[Action]] = {
    Scope.RUN: frozenset({Action.READ_OWN, Action.RUN}),
    Scope.READ: _READER | {Action.AUDIT},
    Scope.WRITE: _READER | {Action.AUDIT, Action.RUN, Action.BUILD},
    Scope.ADMIN: frozenset(Action),
}
