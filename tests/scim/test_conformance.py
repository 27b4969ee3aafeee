import httpx2
import pytest
from scim2_client.engines.httpx2 import SyncSCIMClient
from scim2_tester import Status, check_server


@pytest.mark.lengthy
def test_the_public_conformance_checker_passes(server, idp):
    with httpx2.Client(base_url=f"{server}/scim/v2", headers=dict(idp.http.headers), trust_env=False) as http:
        results = check_server(SyncSCIMClient(http), seed=1)

    assert [(one.title, one.reason) for one in results if one.status is not Status.SUCCESS] == []
    checked = {(one.resource_type, tag) for one in results for tag in one.tags}
    wanted = (
        "crud:create",
        "crud:read",
        "crud:update",
        "crud:delete",
        "patch:add",
        "patch:remove",
        "patch:replace",
    )
    assert {(kind, tag) for kind in ("User", "Group") for tag in wanted} <= checked
