import pytest
from playwright.sync_api import expect

from tests.support.browser import fill, signed_in_page
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.seal import seal_all
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

ASK = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}


def test_a_misspelt_erasure_leads_to_the_right_one_whose_page_says_what_it_did(workspace, api, model):
    api.apply(rules=[ASK])
    run = api.run("My address is 1 High Street", end_user="cust-7")
    model.will(calls(("refund", {"order": "7"})))
    waiting = api.run(end_user="cust-7")
    seal_all(workspace)
    with signed_in_page(workspace.url, api.email, PASSWORD) as page:
        main = page.get_by_role("main")

        def erase(status):
            main.get_by_role("button", name="Erase").click()
            expect(main).to_contain_text("go for good")
            main.get_by_role("button", name="Erase").click()
            page.wait_for_url("**/change/")
            eventually(lambda: api.all("/erasures")[0]["status"] == status)
            page.reload()

        page.goto(f"/console/runs/{run['id']}/")
        main.get_by_role("link", name="Save as a case").click()
        expect(main).to_contain_text("Only those who may read the run")
        main.get_by_role("button", name="Save the case").click()
        expect(main).to_contain_text("Saved the case")
        page.goto("/admin/observe/erasure/add/")
        fill(page, {"Or an end user": "Cust-7"})
        erase("done")
        expect(main.get_by_role("heading", name="Nothing matched")).to_be_visible()

        main.get_by_role("link", name="erase cust-7").click()
        erase("waiting")

        expect(main).to_contain_text(f"{waiting['id']} has not ended")
        expect(main.locator("dt:text-is('Test cases') + dd")).to_have_text("1")
        api.decide()
        eventually(lambda: api.all("/erasures")[0]["status"] == "done")
        page.reload()
        expect(main).to_contain_text("Their costs stay, under the pseudonym erased-")
        expect(main).not_to_contain_text("cust-7")
        page.goto("/console/suites/support-cases/")
        expect(main).to_contain_text("No cases yet")


def test_a_viewer_sees_that_a_case_is_there_and_not_what_it_says(workspace, api):
    api.post("/suites", {"name": "checks", "agent": "support"})
    api.post("/suites/checks/cases", {"run_id": api.run("My address is 1 High Street")["id"]})

    with signed_in_page(workspace.url, workspace.member("viewer").email, PASSWORD) as page:
        page.goto("/console/suites/checks/")

        expect(page.get_by_role("main")).to_contain_text("made from a run that you may not read")
        assert "High Street" not in page.content()
