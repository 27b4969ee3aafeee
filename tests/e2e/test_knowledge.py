import json
import sys
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from tests.support import programs
from tests.support.browser import fill, signed_in_page
from tests.support.instances import Instance
from tests.support.knowledge import HANDBOOK, Base, extras, pdf, scanned, sections
from tests.support.network import eventually, free_port, is_listening
from tests.support.openai import calls, says
from tests.support.workspaces import PASSWORD


def test_a_folder_is_added_from_the_command_line(server, api, tmp_path):
    base, folder = Base.create(api), tmp_path / "docs"
    (folder / "hr" / ".git").mkdir(parents=True)
    files = {
        "hr/Handbook.MD": HANDBOOK,
        "empty.txt": "",
        "logo.png": "x",
        "~$a.docx": "x",
        "hr/.git/a.txt": "x",
    }
    for name, content in files.items():
        (folder / name).write_text(content)
    soit = Instance(tmp_path, SOIT_URL=server, SOIT_API_KEY=api.with_key("write").token).command

    first = soit("knowledge", "add", folder, expect=1)
    again = soit("knowledge", "add", folder, "--base", "handbook", "--json", expect=1)

    assert "empty.txt: failed. The file is empty." in first.stdout
    assert ("hr/Handbook.MD: ready." in first.stdout, "logo.png" in first.stderr) == (True, True)
    assert [one["unchanged"] for one in json.loads(again.stdout)["results"]] == [False, True]
    assert (
        len(api.all(f"{base.path}/documents")) == len(soit("knowledge", "list").stdout.splitlines()) - 1 == 2
    )
    assert "Book trains" in soit("knowledge", "search", "train").stdout


@pytest.mark.browser
def test_a_builder_uploads_searches_and_opens_a_source_from_chat(server, api, model):
    terms = pdf(["Welcome."], ["A parcel is insured up to 500 euros."])
    files = {"terms.pdf": terms, "handbook.md": HANDBOOK.encode(), "empty.txt": b""}
    with signed_in_page(server, api.email, PASSWORD) as page:
        page.get_by_role("link", name="Knowledge").click()
        page.get_by_role("link", name="New knowledge base").click()
        fill(page, {"Name": "handbook"})
        page.get_by_role("button", name="Save").click()
        chosen = [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
        page.get_by_label("Files").set_input_files(chosen)
        page.get_by_role("button", name="Upload").click()
        expect(page.get_by_text("ready", exact=True)).to_have_count(2)
        expect(page.get_by_text("The file is empty.")).to_be_visible()
        page.get_by_role("button", name="Delete empty.txt").click()
        page.get_by_role("button", name="Delete", exact=True).click()
        expect(page.get_by_role("heading", name="2 documents")).to_be_visible()

        fill(page, {"Question": "insurance of parcels"})
        page.get_by_role("button", name="Search").click()
        expect(page.get_by_label("Results").locator("article")).to_contain_text(["terms.pdf, page 2"])

        page.goto("/console/agents/support/")
        page.get_by_label("handbook").check()
        page.get_by_role("button", name="Publish").click()
        model.will(calls(("search_handbook", {"query": "parcel"})), says("Up to 500 euros."))
        page.goto("/console/chat/support/")
        fill(page, {"Message": "Are parcels insured?"})
        page.get_by_role("button", name="Send").click()
        page.get_by_label("Sources").get_by_text("terms.pdf, page 2").click()
        page.get_by_role("link", name="Open it in handbook").click()
        expect(page.locator(":target")).to_contain_text("insured up to 500 euros")


@contextmanager
def milvus(folder, port, variables):
    command = [sys.executable, "-m", "milvus_lite", "server", "--host", "127.0.0.1", "--port", port]
    with programs.running([*command, "--data-dir", folder], env=variables):
        eventually(lambda: is_listening(port), 60)
        yield


@pytest.mark.extras
def test_the_extras_read_a_scan_embed_it_locally_and_search_it_in_milvus(tmp_path):
    port = free_port()
    with (
        Instance(tmp_path, **extras(), SOIT_VECTOR_URL=f"http://127.0.0.1:{port}") as soit,
        ExitStack() as store,
    ):
        soit.serve()
        store.enter_context(milvus(tmp_path / "milvus", port, soit.environment))
        api, model = soit.admin(), {"provider": "here", "kind": "embedding"}
        api.apply(
            providers=[{"name": "here", "kind": "local"}],
            models=[
                {"name": "small", "model": "Xenova/all-MiniLM-L6-v2", **model},
                {"name": "absent", "model": "a/b", **model},
            ],
        )
        base = Base.create(api, embedding_model="small")

        scan = base.upload("scan.pdf", pdf(scanned("Dogs are welcome in the office.")))
        filler, scan = base.add("long.md", sections(20)), base.settled(scan)

        assert (base.text(scan), "OCR" in scan["warnings"][0]) == ("Dogs are welcome in the office.", True)
        assert api.record({"id": filler["run_id"]})["steps"][-1]["output"]["vectors"] == 20
        [best] = base.query("May I bring my puppy?", top_k=1)["results"]
        assert (best["document"], best["page"], best["keyword_score"]) == ("scan.pdf", 1, 0)
        api.patch(f"{base.path}/documents/{filler['id']}", {"metadata": {"kind": "filler"}})
        assert base.sources("May I bring my puppy?", top_k=1, filter={"kind": "filler"}) == ["long.md"]
        relayed = api.http.post(f"{soit.url}/v1/embeddings", json={"model": "small", "input": "Hi"})
        assert len(relayed.json()["data"][0]["embedding"]) == 384
        assert "soit fetch-model a/b" in api.ask("absent", input="Hi")["error"]["message"]

        store.close()
        assert (base.refusal().status_code, api.http.get(f"{soit.url}/health/ready").status_code) == (
            503,
            200,
        )
        store.enter_context(milvus(tmp_path / "milvus", port, soit.environment))
        eventually(lambda: base.refusal().is_success)
        api.ok("DELETE", f"{base.path}/documents/{filler['id']}")
        assert base.found("puppy") == ["Dogs are welcome in the office."]
        count = "c = MilvusClient(URL); print(len(c.query(c.list_collections()[0], 'id > 0')))"
        script = f"from pymilvus import MilvusClient; URL = 'http://127.0.0.1:{port}'; {count}"
        assert Instance(tmp_path, sys.executable, **extras()).command("-c", script).stdout.strip() == "1"
