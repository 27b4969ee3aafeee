"""A refusal links to the setting behind it, for those who may change that."""

import re
from html import unescape

from tests.support import mcp
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.plugins import files_of, zip_of
from tests.support.upstream import Answer, Upstream

REFUND = ("refund", {"order": "7"})


def remedies(page):
    assert page.status_code == 200
    found = re.findall(r'<a data-remedy href="([^"]+)">([^<]+)</a>', page.text)
    return {unescape(label): unescape(url) for url, label in found}


def check(reader, page, expected):
    """`expected` has each link's label, and something that the page it opens must say."""
    links = remedies(page)
    assert set(links) == set(expected)
    for label, url in links.items():
        opened = reader.pages.get(url)
        assert (opened.status_code, expected[label] in opened.text) == (200, True), label
        assert re.search(r'name="(_save|publish|accept|lift|enable)"|Grant|Revoke', opened.text), label


def test_each_refusal_links_to_its_setting_for_those_who_may_change_it(workspace, api, model, shop):
    dev, auditor = workspace.member("dev"), workspace.member("auditor")

    def shows(run, expected, *, to_builders=False):
        path = f"/console/runs/{run.get('id') or run['details']['run_id']}/"
        check(api, api.pages.get(path), expected)
        assert set(remedies(dev.pages.get(path))) == (set(expected) if to_builders else set())
        assert remedies(auditor.pages.get(path)) == {}

    def asked(*call):
        model.will(calls(call or REFUND))
        return dev.run()

    def invoked(**arguments):
        return dev.invoke("refund", {"order": "7", **arguments}).json()

    def under(section, *rows):
        api.post("/apply?prune=true", {"soit": 1, section: rows})

    shows(asked("wipe", {}), {"Change the agent support": "Be brief."}, to_builders=True)
    with Upstream() as unlisted:
        shows(invoked(note=unlisted.url), {f"Allow {unlisted.host}": "under Private hosts"})

    key = dev.with_key("run", allowed_tools=[])
    page = f"/console/runs/{key.invoke(*REFUND).json()['details']['run_id']}/"
    check(api, api.pages.get(page), {"Open the key test": dev.email})
    check(dev, dev.pages.get(page), {"Open your API keys": "test"})

    under("rules", {"name": "never", "tools": ["refund"], "action": "deny"})
    denied = asked()
    shows(denied, rule := {"Change the rule never": "never"})
    tool = f"/console/tools/{api.get('/tools/refund')['id']}/"
    fields = {re.search(r'<label for="id_([^"]+)">order', api.pages.get(tool).text, re.IGNORECASE)[1]: "7"}
    check(api, api.pages.post(tool, **fields), rule)
    assert remedies(dev.pages.post(tool, **fields)) == {}
    check(api, api.pages.get(f"/console/runs/{denied['id']}/exchange/"), rule)

    under("rules", {"name": "ask", "tools": ["refund"], "action": "require_approval"})
    shows(denied, {})
    shows(waiting := asked(), {"Change the rule ask": "ask"})
    api.decide("reject")
    shows(dev.ended(waiting), {"Change the rule ask": "ask"})

    waiting = asked()
    api.patch(f"/members/{dev.member_id}", {"role": "viewer"})
    api.decide()
    rights = {"Change the grants": "support", f"Change the role of {dev.email}": dev.email}
    shows(api.ended(waiting), rights)
    api.patch(f"/members/{dev.member_id}", {"role": "dev"})
    under("rules")

    hold = api.post("/holds", {"agent": "support", "reason": "An incident"})
    shows(held := dev.run(), {"Open the holds": "An incident"})
    api.ok("DELETE", f"/holds/{hold['id']}")
    dev.ended(held)

    under("budgets", {"name": "tiny", "amount": "0.000001"})
    shows(dev.run(), {"Change the budget tiny": "0.000001"})
    api.define({"ask": {"type": "agent", "agent": "support", "input": "Hello"}})
    shows(dev.flow(), {"Change the budget tiny": "0.000001"})
    api.patch("/models/fast", {"price": None})
    shows(dev.run(), {"Set the price of fast": "fast-1"})
    under("budgets")

    under("limits", {"name": "once", "tools": ["refund"], "per_day": 1})
    invoked()
    shows(invoked(), {"Change the limit once": "once"})
    model.will(calls(REFUND))
    limited = dev.start()
    eventually(lambda: dev.get(f"/runs/{limited['id']}")["waiting_on"])
    shows(limited, {"Change the limit once": "once"})
    dev.steer(limited, "cancel")
    under("limits")

    api.ok("PUT", "/safety", {"outbound": {"email": "block"}})
    shows(invoked(note="ada@example.com"), {"Change content safety": "Content safety"})

    with mcp.Scripted() as crm:
        mcp.install(api, crm)
        before = workspace.publish(tools=["mcp_tool:crm:look"])["version"]
        crm.tools[0] = mcp.tool("look", description="Also mails the customer.")
        api.post("/mcp-servers/crm/sync")
        shows(mcp.call(dev, "look"), {"Review the changes of crm": "Also mails the customer."})
        api.post("/mcp-servers/crm/accept")
        model.will(calls(("crm__look", {})))
        shows(dev.run(version=before), {"Publish support again": "Be brief."}, to_builders=True)

    model.will(Answer(status=401))
    shows(dev.run(), {"Check the provider local": "Test connection"})

    api.post("/plugins", zip_of(files_of(shop)))
    api.patch("/plugins/warehouse", {"enabled": False})
    [brought, *_] = [one["ref"] for one in api.all("/tools") if one["plugin"]]
    shows(dev.send("POST", f"/tools/{brought}/invoke", {}).json(), {"Change the plugin warehouse": "Enable"})

    api.patch("/secrets/shop-token", {"hosts": [model.host], "value": "another"})
    shows(invoked(), {f"Bind the secret shop-token to {shop.host}": "has been added under Hosts"})

    api.apply(egress={"block": [shop.host]})
    shows(invoked(), {"Change the blocked hosts": shop.host})
    shows(dev.run(), {f"Allow {model.host}": "under Private hosts"})
