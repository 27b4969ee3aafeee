import threading

import pytest
from playwright.sync_api import expect

from tests.support import openai
from tests.support.browser import fill, open_from_menu, sign_in, signed_in_page
from tests.support.network import eventually
from tests.support.upstream import DROP
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


def add_in_admin(page, section, values):
    open_from_menu(page, section)
    if section != "Egress":
        page.locator(".empty").get_by_role("link", name="Add").click()
    fill(page, values)


def save(page):
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved ")).to_be_visible()


def test_an_owner_sets_up_an_agent_watches_its_tool_call_and_opens_the_run(server, empty, model, shop):
    go_on = threading.Event()
    model.will(
        openai.calls(("refund", {"order": "7"})), openai.says_slowly("<b>Refunded</b> ", go_on, "order 7.")
    )
    shop.will(shop.hang)

    with signed_in_page(server, empty.owner.email, PASSWORD) as page:
        page.get_by_role("link", name="Admin").click()
        add_in_admin(page, "Secrets", {"Name": "shop-token", "Value": "s3cret-value", "Hosts": shop.host})
        save(page)
        add_in_admin(page, "Egress", {"Private hosts": f"{shop.host}\n{model.host}"})
        save(page)
        add_in_admin(
            page, "Providers", {"Name": "local", "Kind": "openai_compatible", "Base URL": f"{model.url}/v1"}
        )
        save(page)
        add_in_admin(page, "Models", {"Name": "fast", "Model": "fast-1", "Input": "1", "Output": "10"})
        save(page)
        tool = {
            "Name": "refund",
            "URL": f"{shop.url}/orders/{{order}}",
            "Authentication": "bearer",
            "Secret": "shop-token",
        }
        add_in_admin(page, "Tools", {**tool, "Price of a call": "0.002"})
        page.locator("[name=arguments-name]").fill("order")
        expect(page.locator("[name=arguments-name]")).to_have_count(2)
        save(page)

        page.get_by_role("link", name="Console").click()
        page.get_by_role("link", name="Agents", exact=True).click()
        page.get_by_role("link", name="New agent").click()
        fill(page, {"Name": "support", "Instructions": "Be brief."})
        page.get_by_label("refund").check()
        page.get_by_role("button", name="Publish").click()
        page.get_by_role("main").get_by_role("link", name="Chat").click()
        page.get_by_label("Message").fill("Refund order 7")
        # Text is streamed only to those who listen, and the page fetches this once its stream is open.
        with page.expect_response("**/exchange/"):
            page.get_by_role("button", name="Send").click()

        activity = page.locator(".activity", has=page.get_by_title("tool:http:refund"))
        expect(activity).to_contain_text("running")
        shop.release.set()
        expect(activity).to_contain_text("succeeded")
        expect(page.locator(".writing")).to_have_text("<b>Refunded</b> ")
        expect(page.get_by_role("button", name="Send")).to_be_disabled()
        go_on.set()
        expect(page.locator(".answer")).to_have_text("<b>Refunded</b> order 7.")

        page.get_by_label("Message").fill("Thanks")
        page.keyboard.press("Enter")
        expect(page.locator(".answer").nth(1)).to_have_text("Done.")

        page.get_by_role("link", name="Open the run").first.click()
        expect(page.locator(".timeline .activity")).to_have_count(3)
        expect(page.locator(".figures")).to_contain_text("$0.0024")
        expect(page.locator(".evidence .badge.pass")).to_have_count(11)

    [sent] = shop.received
    assert (sent.path, sent.headers["Authorization"]) == ("/orders/7", "Bearer s3cret-value")
    assert model.received[0].json["tools"][0]["function"]["parameters"]["required"] == ["order"]


def test_no_page_is_wider_than_a_phone(server, api, model):
    model.will(openai.calls(("refund", {"order": "7" * 200})))
    run = api.run("word" * 100)
    pages = ["agents", "agents/support", "agents/support/versions", "runs", f"runs/{run['id']}", "api-keys"]
    paths = [
        *(f"/console/{path}/" for path in pages),
        f"/console/chat/support/?thread={run['thread_id']}",
        "/admin/",
        "/admin/tools/tool/add/",
    ]

    with signed_in_page(server, api.email, PASSWORD, viewport={"width": 375, "height": 700}) as page:
        widths = {
            path: page.goto(path) and page.evaluate("document.documentElement.scrollWidth") for path in paths
        }

    assert widths == dict.fromkeys(paths, 375)


def test_a_builder_compares_two_versions_and_rolls_back(server, api):
    with signed_in_page(server, api.email, PASSWORD) as page:
        page.get_by_role("link", name="Agents", exact=True).click()
        page.get_by_role("link", name="support").click()
        fill(page, {"Instructions": "Be thorough.", "Temperature": "0.5"})
        page.get_by_label("refund").uncheck()
        page.get_by_role("button", name="Publish").click()
        page.get_by_role("link", name="Compare and roll back").click()

        expect(page.locator(".diff del")).to_have_text(["- Be brief."])
        expect(page.get_by_text("It may no longer call the tool refund.")).to_be_visible()
        expect(page.locator(".diff ins mark")).to_have_text("thorough")
        expect(page.get_by_text("Temperature changes from none to 0.5.")).to_be_visible()
        page.get_by_role("button", name="Roll back").click()
        expect(page.get_by_role("heading", name="back to version 1?")).to_be_visible()
        page.get_by_role("button", name="Roll back").click()
        expect(page.get_by_role("status")).to_contain_text("version 1")

    assert api.run()["version"] == 1


def test_an_owner_adds_a_function_and_an_awkward_api(server, api, shop):
    with signed_in_page(server, api.email, PASSWORD) as page:
        page.goto("/admin/tools/tool/add/")
        fill(page, {"Name": "sums", "Kind": "function", "Function": "calculate"})
        expect(page.get_by_label("URL", exact=True)).to_be_hidden()
        save(page)

        page.goto("/admin/tools/tool/add/")
        fill(page, {"Name": "legacy", "URL": shop.url, "Body": "table", "Body encoding": "form"})
        page.locator("[name=headers-name]").fill("X-Key")
        page.locator("[name=headers-secret]").first.select_option("shop-token")
        page.locator("[name=body_rows-name]").fill("ORDER_NO")
        page.locator("[name=body_rows-value]").first.fill("{{ args.order }}")
        save(page)

    assert api.post("/tools/sums/invoke", {"arguments": {"expression": "6 * 7"}})["result"] == {
        "result": "42"
    }
    api.invoke("legacy", {"order": "7"})
    assert (shop.received[0].body, bool(shop.received[0].headers["X-Key"])) == (b"ORDER_NO=7", True)


def test_an_owner_answers_for_a_write_then_cancels_retries_and_replays(server, workspace, model, shop):
    refund = openai.calls(("refund", {"order": "7"}))
    model.will(refund, model.hang)
    shop.will(DROP)

    with signed_in_page(server, workspace.owner.email, PASSWORD) as page:
        page.get_by_role("navigation").get_by_role("link", name="Chat").click()
        page.get_by_label("Message").fill("Refund order 7")
        page.get_by_role("button", name="Send").click()
        page.get_by_role("link", name="Answer for it").click()
        expect(page.get_by_text(shop.received[0].headers["Idempotency-Key"])).to_be_visible()
        expect(page.get_by_label("Result")).to_be_hidden()
        page.get_by_label("It happened").check()
        page.get_by_label("Result").fill('{"refund": "r-1"}')
        page.get_by_role("button", name="Record the answer").click()
        expect(page.get_by_text("No call is in doubt")).to_be_visible()

        eventually(lambda: len(model.received) == 2)
        page.get_by_role("navigation").get_by_role("link", name="Chat").click()
        page.get_by_role("link", name="Refund order 7").click()
        page.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Retry").click()
        expect(page.locator(".answer")).to_have_text("Done.")
        assert len(shop.received) == 1

        model.will(refund)
        page.get_by_role("link", name="Open the run").last.click()
        page.get_by_role("link", name="Replay").click()
        page.get_by_label("Live").check()
        page.get_by_role("button", name="Replay").click()
        expect(page.get_by_role("alert")).to_contain_text("1 write")
        page.get_by_role("button", name="Replay anyway").click()
        expect(page.get_by_text("The first step that differs is turn-1/tool-1")).to_be_visible()
        expect(page.locator("details[open] .sides")).to_contain_text("r-1")
        assert len(shop.received) == 2


def test_a_devs_refund_waits_an_owner_approves_it_and_the_chat_finishes(server, workspace, api, model, shop):
    dev = workspace.member("dev")
    api.invoke("refund", {"order": "1", "amount": 500})
    model.will(openai.calls(("refund", {"order": "7", "amount": 150})), openai.says("Refunded."))

    with signed_in_page(server, api.email, PASSWORD) as owner:
        owner.get_by_role("link", name="Admin").click()
        add_in_admin(owner, "Rules", {"Name": "large-refunds", "When": "args.amount > 100"})
        owner.get_by_label("tool:http:refund").check()
        owner.get_by_role("button", name="Backtest").click()
        expect(owner.get_by_role("status").first).to_contain_text("1 would have needed approval")
        save(owner)

        chat = sign_in(owner.context.browser.new_page(base_url=server), dev.email, PASSWORD)
        chat.get_by_role("navigation").get_by_role("link", name="Chat").click()
        chat.get_by_label("Message").fill("Refund order 7")
        chat.get_by_role("button", name="Send").click()
        expect(chat.locator(".asking")).to_contain_text("waits for approval")
        expect(chat.get_by_role("button", name="Approve")).to_have_count(0)

        owner.goto("/console/approvals/")
        owner.get_by_role("link", name="wants to call refund").click()
        expect(owner.get_by_role("main")).to_contain_text('"amount": 150')
        owner.get_by_label("Note").fill("Fine")
        owner.get_by_label("Note").press("Enter")
        assert len(shop.received) == 1
        owner.get_by_role("button", name="Approve").click()

        expect(chat.locator(".answer")).to_have_text("Refunded.")
        assert len(shop.received) == 2
