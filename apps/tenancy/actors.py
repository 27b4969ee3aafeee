"""The member or key that is acting, and what it may do."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from apps.accounts import sessions
from apps.accounts.models import TokenScope
from apps.core.errors import Code, SoitError
from apps.core.scope import ScopeError, current_workspace_id
from apps.tenancy.levels import not_here
from apps.tenancy.models import ApiKey, Membership, Workspace
from apps.tenancy.roles import ROLE_ACTIONS, SCOPE_ACTIONS, Action, Scope

#: What nobody may do in a management workspace, or in an archived one.
_WORK = (Action.RUN, Action.BUILD)


def archived(workspace: Workspace, so: str = "nothing runs or is built there") -> SoitError:
    who = "An admin of its tenant" if workspace.is_archived_by_tenant else "An owner"
    remedy = f"{who} can bring it back under Admin > Workspaces."
    return SoitError(Code.FORBIDDEN, f"The workspace {workspace} is archived, so {so}. {remedy}")


@dataclass(frozen=True)
class Audience:
    """Where the tokens of a limited sign-in are accepted."""

    scope: str
    mcp_server: str = ""

    @property
    def roots(self) -> tuple[str, ...]:
        if self.scope == TokenScope.RUN:
            return "/v1", "/mcp"
        return (f"/mcp/{self.mcp_server}" if self.mcp_server else "/mcp",)

    def covers(self, path: str) -> bool:
        if self.scope == TokenScope.RUN and path == "/api/v1/me":
            return True
        return any(path == root or path.startswith(f"{root}/") for root in self.roots)


@dataclass(frozen=True)
class Actor:
    """A member at work in one workspace, as read from the database a moment ago."""

    membership: Membership
    api_key: ApiKey | None = None
    sign_in_id: str = ""
    #: Set for an app's limited sign-in, which may do no more than a key with the `run` scope.
    audience: Audience | None = None
    #: A tenant's admin or key that manages this workspace's service accounts, and is no member of it.
    is_from_the_tenant: bool = False

    @property
    def workspace(self) -> Workspace:
        return self.membership.workspace

    @property
    def role(self) -> str:
        return self.membership.role

    @property
    def user_id(self) -> str:
        return self.membership.user_id

    @property
    def email(self) -> str:
        return self.membership.user.email

    @property
    def api_key_id(self) -> str:
        return self.api_key.id if self.api_key else ""

    @property
    def key_line(self) -> str:
        return self.api_key.line if self.api_key else ""

    @property
    def key_name(self) -> str:
        return self.api_key.name if self.api_key else ""

    @property
    def cost_center(self) -> str:
        """The key's, or else its holder's, who is a member or a service account."""
        return (self.api_key.cost_center if self.api_key else "") or self.membership.cost_center

    @property
    def scopes(self) -> list[str] | None:
        """What narrows the role, or None if nothing does."""
        if self.audience:
            return [Scope.RUN]
        return self.api_key.scopes if self.api_key else None

    @property
    def is_service(self) -> bool:
        return self.membership.user.is_service

    def can(self, action: Action) -> bool:
        return action in ROLE_ACTIONS[self.role] and self.in_scope(action) and self._is_possible_here(action)

    def require(self, action: Action) -> None:
        if current_workspace_id() != self.workspace.id:
            raise ScopeError("The actor belongs to a workspace that is not in scope.")
        if action not in ROLE_ACTIONS[self.role]:
            raise SoitError(
                Code.FORBIDDEN,
                f"With the {self.role} role you may not {action.value}. "
                "An owner can change your role under Admin > Members.",
            )
        if not self._is_possible_here(action):
            raise not_here(self.workspace)
        if (
            self.is_from_the_tenant
            and action is Action.MANAGE_MEMBERS
            and not self.workspace.tenant_manages_accounts
        ):
            message = (
                f"The workspace {self.workspace} does not let its tenant manage its service accounts. "
                "Its admins can allow that under Admin > Tenant policy."
            )
            raise SoitError(Code.FORBIDDEN, message)
        self.require_scope(action)

    def _is_possible_here(self, action: Action) -> bool:
        return action not in _WORK or not self.workspace.is_management

    def require_scope(self, action: Action) -> None:
        if not self.in_scope(action):
            if self.workspace.is_archived:
                raise archived(self.workspace)
            if self.audience:
                raise SoitError(Code.FORBIDDEN, f"An app's token may not {action.value}. Sign in to do that.")
            scope = next(name for name, actions in SCOPE_ACTIONS.items() if action in actions)
            raise SoitError(
                Code.FORBIDDEN, f"This key may not {action.value}. Use one with the {scope} scope."
            )

    def require_live_sign_in(self) -> None:
        """For a change that a reset would undo. Call it in the transaction, after locking any workspace."""
        if self.sign_in_id:
            sessions.require_live(self.membership.user, self.sign_in_id)

    def require_instance_admin(self) -> None:
        if not self.is_instance_admin:
            raise SoitError(
                Code.FORBIDDEN, "Only an instance admin may do this, signed in and not with a key."
            )

    @property
    def is_instance_admin(self) -> bool:
        # A key belongs to one workspace, so it never carries powers over the others.
        return self.membership.user.is_instance_admin and self.api_key is None and self.audience is None

    def key_allows(self, ref: str) -> bool:
        if self.api_key is None:
            return True
        name = ref.removeprefix("model:")
        patterns = self.api_key.allowed_tools if name == ref else self.api_key.allowed_models
        return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)

    def key_names_any(self, prefix: str) -> bool:
        """Whether one of the key's `allowed_tools` starts with this."""
        return any(one.startswith(prefix) for one in (self.api_key and self.api_key.allowed_tools) or ())

    def in_scope(self, action: Action) -> bool:
        """Whether the key's scopes, and the workspace's being archived, leave the action open.

        Both bind whatever a role or a grant gives.
        """
        if action in _WORK and self.workspace.is_archived:
            return False
        return (scopes := self.scopes) is None or any(action in SCOPE_ACTIONS[scope] for scope in scopes)
