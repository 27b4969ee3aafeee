import tomllib
from pathlib import Path

import pytest
from django.apps import apps

from apps.core.scope import ScopedManager, ScopeError
from apps.secrets.models import Secret
from tests.support.workspaces import Workspace

OURS = [model for model in apps.get_models() if model.__module__.startswith("apps.")]
SHARED = {
    "accounts.User",
    "accounts.SignIn",
    "accounts.RefreshToken",
    "accounts.AccessToken",
    "accounts.InstanceSignIn",
    "accounts.Ticket",
    "accounts.SecondFactor",
    "accounts.SsoIdentity",
    "accounts.Strike",
    "accounts.Submission",
    "authserver.Client",
    "authserver.AuthorizationCode",
    "authserver.DeviceRequest",
    "tenancy.SignInPolicy",
    "tenancy.Tenant",
    "tenancy.TenantSsoGroups",
    "tenancy.Workspace",
    "observe.Process",
    "oversight.SignedReport",
    # Their keys are hashed with a secret of one base.
    "knowledge.Posting",
    "knowledge.Term",
    # Each workspace has a range of their numbers, and its own key. They only ever lead to scoped runs.
    "observe.IndexedRun",
    "observe.RunPosting",
    "observe.RunBlock",
}
SCOPED = [model for model in OURS if model._meta.label not in SHARED]


def test_foreign_keys_point_down_the_layers():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    layers = project["tool"]["importlinter"]["contracts"][0]["layers"]
    depth = {app.strip(): number for number, layer in enumerate(layers) for app in layer.split("|")}

    pairs = {
        (model._meta.app_label, field.related_model._meta.app_label)
        for model in OURS
        for field in [*model._meta.fields, *model._meta.many_to_many]
        if field.is_relation and field.related_model in OURS
    }

    assert ("agents", "ledger") in pairs
    assert [
        (source, target) for source, target in pairs if source != target and depth[target] <= depth[source]
    ] == []
    assert [pair for pair in pairs if pair[0] in ("audit", "outbox")] == []


@pytest.mark.parametrize("scoped", SCOPED, ids=lambda model: model._meta.label)
def test_a_query_with_no_workspace_in_scope_raises(server, scoped):
    assert isinstance(scoped._base_manager, ScopedManager)
    rows = scoped.objects.all()

    for evaluate in (rows.count, rows.first, rows.delete, lambda: rows.update(id="x")):
        with pytest.raises(ScopeError):
            evaluate()


def test_one_workspace_can_neither_read_nor_write_anothers_rows(server, workspace):
    with workspace.scope():
        secret = Secret.find("shop-token")

    with Workspace(server).scope():
        assert not any(model.objects.filter(workspace_id=workspace.id).exists() for model in SCOPED)
        assert Secret.objects.filter(id=secret.id).update(name="mine") == 0
        for write in (secret.save, secret.delete, lambda: Secret.objects.bulk_create([secret])):
            with pytest.raises(ScopeError):
                write()


def test_a_definition_cannot_refer_to_another_workspaces_object(server, api):
    other = Workspace(server).owner
    theirs = {
        path: api.get(path)["id"] for path in ("/secrets/model-key", "/providers/local", "/models/fast")
    }

    attempts = {
        "/providers": {"kind": "openai", "credential": {"secret_id": theirs["/secrets/model-key"]}},
        "/models": {"provider": theirs["/providers/local"], "model": "m"},
        "/agents": {"model": theirs["/models/fast"]},
    }

    for path, definition in attempts.items():
        assert "There is no" in other.refused("POST", path, {"name": "x", **definition})["message"]
