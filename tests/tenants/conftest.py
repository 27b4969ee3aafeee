import pytest

from tests.support.furniture import furnish


@pytest.fixture
def admin(workspace):
    """A tenant admin who is in none of its workspaces."""
    admin = workspace.tenant_admin()
    admin.route = f"/tenants/{workspace.name}"
    admin.apply = lambda query="", **sections: admin.post(
        f"{admin.route}/apply{query}", {"soit": 1, **sections}
    )
    return admin


@pytest.fixture
def other(workspace, shop, model):
    """The owner of a second workspace of the same tenant."""
    sibling = workspace.sibling()
    furnish(sibling.owner, shop, model)
    sibling.owner.workspace = sibling
    return sibling.owner
