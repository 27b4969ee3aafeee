"""An identity provider's side of SCIM."""

import json
import secrets
from functools import partial
from types import SimpleNamespace

import httpx

from apps.core.scope import in_workspace
from apps.tenancy import sso
from apps.tenancy.models import DirectoryGroup, DirectoryUser, ScimToken
from apps.tenancy.sso_claims import Claims
from tests.support.api import http_client
from tests.support.storage import everything_stored

USER, GROUP = (f"urn:ietf:params:scim:schemas:core:2.0:{kind}" for kind in ("User", "Group"))
ENTERPRISE = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User"
MESSAGES = "urn:ietf:params:scim:api:messages:2.0"


def address(name="ada"):
    return f"{name}-{secrets.token_hex(4)}@example.com"


def sign_in(email, groups=(), subject=None):
    """What a single sign-on does once the provider's token is checked. Returns the account."""
    claimed = None if groups is None else list(groups)
    return sso.account_for(Claims("issuer", subject or email, email, True, claimed))


def roles_in(workspace):
    """By address, apart from its first owner."""
    members = workspace.owner.all("/members?limit=200")
    return {one["email"]: one["role"] for one in members if one["email"] != workspace.owner.email}


class Provider:
    def __init__(self, workspace):
        self.admin, self.tenant = workspace.tenant_admin(), f"/tenants/{workspace.tenant.name}"
        self.management_id = workspace.tenant.management_id
        self.token = self.admin.post(f"{self.tenant}/scim-tokens", {"name": "idp"})
        self.http = http_client(
            f"{workspace.url}/scim/v2",
            headers={
                "Authorization": f"Bearer {self.token['token']}",
                "Content-Type": "application/scim+json",
            },
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    def send(self, method, path, body=None, **query):
        content = body if body is None or isinstance(body, str) else json.dumps(body)
        response = self.http.request(method, path, content=content, params=query or None)
        assert response.headers["Content-Type"] == "application/scim+json"
        return response

    def ok(self, method, path, body=None, **query):
        response = self.send(method, path, body, **query)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def refused(self, method, path, body=None, **query):
        """The status and the `scimType`."""
        response = self.send(method, path, body, **query)
        assert response.is_error, (method, path, body)
        error = response.json()
        assert (error["schemas"], error["status"]) == ([f"{MESSAGES}:Error"], str(response.status_code))
        assert error["detail"]
        return response.status_code, error.get("scimType")

    def find(self, text, kind="Users", **query):
        return self.ok("GET", f"/{kind}", filter=text, **query)["Resources"]

    def user(self, email):
        [found] = self.find(f'userName eq "{email}"')
        return found

    def add_user(self, user_name, email=None, **attributes):
        emails = {"emails": [{"value": email, "type": "work"}]} if email else {}
        return self.ok("POST", "/Users", {"schemas": [USER], "userName": user_name, **emails, **attributes})

    def add_group(self, name, *users, **attributes):
        body = {"schemas": [GROUP], "displayName": name, "members": as_members(users), **attributes}
        return self.ok("POST", "/Groups", body)

    def read(self, resource, **query):
        return self.ok("GET", path_of(resource), **query)

    def patch(self, resource, *operations):
        return self.ok("PATCH", path_of(resource), patch_of(*operations))

    def set(self, resource, **attributes):
        return self.patch(resource, {"op": "replace", "value": attributes})

    def join(self, group, *users):
        self.patch(group, {"op": "add", "path": "members", "value": as_members(users)})

    def leave(self, group, user):
        self.patch(group, {"op": "remove", "path": f'members[value eq "{user["id"]}"]'})

    def members(self, group):
        return {one["value"] for one in self.read(group)["members"]}

    def everything_stored(self):
        management = SimpleNamespace(id=self.management_id, scope=partial(in_workspace, self.management_id))
        return str(everything_stored(management))

    def events(self, action):
        return self.admin.all(f"/audit-events?action={action}")


def as_members(users):
    return [{"value": user["id"]} for user in users]


def path_of(resource):
    return f"/{resource['meta']['resourceType']}s/{resource['id']}"


def patch_of(*operations):
    return {"schemas": [f"{MESSAGES}:PatchOp"], "Operations": list(operations)}


def provisioned(workspace):
    """The ids of a token, a deactivated person and a group in the workspace's tenant."""
    name = secrets.token_hex(4)
    with in_workspace(workspace.tenant.management_id):
        rows = {
            "scim_token": ScimToken.objects.create(name=name, token_hash=name, maker=workspace.owner.user),
            "provisioned_user": DirectoryUser.objects.create(user_name=name, name_key=name, is_active=False),
            "provisioned_group": DirectoryGroup.objects.create(display_name=name, name_key=name),
        }
    return {kind: row.id for kind, row in rows.items()}
