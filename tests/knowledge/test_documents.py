import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest
from django.conf import settings as django_settings
from django.db import connection, transaction

from apps.core.limits import MAX_DOCUMENT_BYTES
from apps.knowledge import sweeper
from apps.knowledge.ingestion import concurrency
from apps.knowledge.models import Chunk, Edition, Index, Posting, State, Term, Vector
from apps.ledger.models import Run
from tests.support.documents import archive_of, sample
from tests.support.knowledge import HANDBOOK, Base, embeds, held, pdf, public_data, sections
from tests.support.network import eventually
from tests.support.upstream import Answer


def stored(workspace):
    """How many chunks, vectors and files it has."""
    files = list(django_settings.SOIT_DATA_DIR.glob(f"artifacts/{workspace.id}/documents/*"))
    with workspace.scope():
        return Chunk.objects.count(), Vector.objects.count(), len(files)


@pytest.mark.parametrize("collection", ["documents", "more-documents"])
def test_each_public_document_gives_what_its_manifest_expects(base, collection):
    folder = public_data(collection)
    cases = json.loads((folder / "manifest.json").read_text())["files"]
    uploads = [base.upload(case["file"], (folder / case["file"]).read_bytes()) for case in cases]

    for case, document in zip(cases, map(base.settled, uploads), strict=True):
        if cause := {"encrypted": "password", "no_text": "no text"}.get(case["expect"]):
            assert (document["status"], cause in document["error"]["message"]) == ("failed", True), case
            continue
        text = " ".join(base.text(document).split())
        assert [phrase for phrase in case["must_contain"] if phrase not in text] == []
        assert [phrase for phrase in case.get("must_not_contain", []) if phrase in text] == []
        for phrase, page in zip(case["must_contain"], case.get("phrase_pages", []), strict=False):
            best = base.query(phrase)["results"][0]
            assert (best["document"], best["page"]) == (case["file"], page)


def test_an_ingestion_is_a_run_with_its_steps_and_its_cost(api, hybrid):
    document = hybrid.add("terms.pdf", content := pdf(["Pay within a month."], ["Disputes go to court."]))

    run = api.get(f"/runs/{document['run_id']}")
    assert (document["status"], document["pages"], document["chunks"]) == ("ready", 2, 2)
    assert (run["mode"], run["subject_kind"], run["cost"]) == ("ingestion", "knowledge_base", "0.002")
    assert [target for _, target, _ in api.steps(run)][:3] == [
        "knowledge:read",
        "model:embedder",
        "knowledge:index",
    ]
    assert api.failed_evidence(run) == []
    assert "court" not in json.dumps(api.record(run))
    assert api.send("GET", f"{hybrid.path}/documents/{document['id']}/file").content == content
    chunks = api.all(f"{hybrid.path}/documents/{document['id']}/chunks?offset=1")
    assert [(chunk["page"], chunk["text"]) for chunk in chunks] == [(2, "Disputes go to court.")]
    assert "no replay" in api.refused("POST", f"/runs/{run['id']}/replay", {"mode": "live"})["message"]


def test_the_same_file_again_changes_nothing(workspace, api, hybrid, embedder):
    first = hybrid.add()

    again = hybrid.upload("handbook.md", HANDBOOK)

    assert again == {**first, "unchanged": True}
    assert (len(embedder.received), len(api.all("/runs")), stored(workspace)) == (1, 1, (2, 2, 1))


def test_a_new_version_replaces_the_old_in_one_step(workspace, hybrid, embedder):
    first = hybrid.add("rule.txt", "The limit is 30 days.")
    embedder.will(held(embedder))
    second = hybrid.upload("rule.txt", "The limit is 60 days.")
    eventually(lambda: len(embedder.received) == 2)

    assert hybrid.found("limit") == ["The limit is 30 days."]
    embedder.release.set()

    assert (hybrid.settled(second)["status"], second["id"]) == ("ready", first["id"])
    assert (hybrid.found("limit"), stored(workspace)) == (["The limit is 60 days."], (1, 1, 1))


def test_a_version_that_fails_leaves_the_old_one_answering(base):
    base.add("rule.txt", "The limit is 30 days.")

    failed = base.add("rule.txt", b"")

    assert (failed["status"], failed["searchable"], failed["error"]["code"]) == (
        "failed",
        True,
        "DOCUMENT_UNREADABLE",
    )
    assert base.found("limit") == ["The limit is 30 days."]
    assert base.upload("rule.txt", "The limit is 30 days.")["status"] == "ready"


def test_a_presentation_is_cited_by_slide_and_answers_through_bad_replacements(base):
    slides = sample("slides.pptx")
    first = base.add("talk.pptx", slides)
    assert (first["format"], first["pages"]) == ("pptx", 3)

    for content, message in [
        (slides[:9000], "was cut short. Open it, save it again"),
        (archive_of({"talk.pptx": slides}), "ZIP archive, which is not supported. Unpack it"),
        (b"%!PS-Adobe-3.0\n", "PostScript or a print job, which is not supported. Save it as a PDF"),
    ]:
        assert message in base.add("talk.pptx", content)["error"]["message"]
        [found] = base.query("grouped")["results"]
        assert (found["document"], found["page"]) == ("talk.pptx", 2)


def test_a_deletion_removes_chunks_vectors_postings_and_the_file(workspace, api, hybrid):
    before = Posting.objects.count(), Term.objects.count()
    document = hybrid.add("long.md", sections(130))
    assert stored(workspace) == (130, 130, 1)

    api.ok("DELETE", f"{hybrid.path}/documents/{document['id']}")

    assert (stored(workspace), hybrid.found("clause")) == ((0, 0, 0), [])
    assert (Posting.objects.count(), Term.objects.count()) <= before
    assert api.refused("GET", f"{hybrid.path}/documents/{document['id']}")["status"] == 404


def test_a_document_that_is_deleted_while_it_is_embedded_leaves_nothing(workspace, api, hybrid, embedder):
    embedder.will(held(embedder))
    document = hybrid.upload("long.md", sections(40))
    eventually(lambda: embedder.received)

    api.ok("DELETE", f"{hybrid.path}/documents/{document['id']}")
    embedder.release.set()

    assert api.ended({"id": document["run_id"]})["error"]["code"] == "CANCELED"
    assert (stored(workspace), len(embedder.received)) == ((0, 0, 0), 1)


def test_deleting_a_base_removes_all_of_it_unless_an_agent_uses_it(workspace, api, hybrid):
    hybrid.add()
    workspace.publish(knowledge=["handbook"])
    assert "agent support" in api.refused("DELETE", hybrid.path)["message"]
    workspace.publish(knowledge=[])

    report = api.post("/apply?prune=true&delete_knowledge=handbook", {"soit": 1, "knowledge_bases": []})
    sweeper.sweep()

    assert report["changes"][0]["affects"] == {"documents": 1}
    with workspace.scope():
        assert (stored(workspace), Edition.objects.count(), Index.objects.count()) == ((0, 0, 0), 0, 0)
    assert Base.create(api).found("returns") == []


@pytest.mark.parametrize("door", ["document", "run", "upload"])
def test_a_retry_pays_only_for_what_is_left_and_names_its_source(api, hybrid, embedder, door):
    embedder.will(embeds, Answer({"error": {"message": "No."}}, 400))
    failed = hybrid.add("long.md", sections(40))
    assert (failed["error"]["code"], hybrid.found("clause")) == ("PROVIDER_ERROR", [])

    if door == "upload":
        hybrid.upload("long.md", sections(40))
    else:
        api.post(
            f"{hybrid.path}/documents/{failed['id']}/retry"
            if door == "document"
            else f"/runs/{failed['run_id']}/retry"
        )

    ready = hybrid.settled(failed)
    run = api.get(f"/runs/{ready['run_id']}")
    assert (ready["status"], run["cost"]) == ("ready", "0.008")
    assert (run["source_run_id"], run["attempt_no"]) == (failed["run_id"], 2)


def test_an_ingestion_that_loses_its_worker_goes_on_where_it_was(workspace, api, hybrid, embedder):
    embedder.will(embeds, held(embedder))
    document = hybrid.upload("long.md", sections(70))
    eventually(lambda: len(embedder.received) == 2)

    workspace.lapse({"id": document["run_id"]})

    assert hybrid.settled(document)["status"] == "ready"
    assert [len(request.json["input"]) for request in embedder.received] == [32, 32, 32, 6]
    assert stored(workspace) == (70, 70, 1)


def test_many_files_at_once_take_turns(api, hybrid, embedder):
    embedder.default = held(embedder)
    files = [("file", (f"{number}.txt", f"Note {number}.")) for number in range(concurrency.AT_ONCE + 2)]

    documents = api.post(f"{hybrid.path}/documents", files=files)["results"]
    eventually(lambda: len(embedder.received) == concurrency.AT_ONCE)

    listed = api.all(f"{hybrid.path}/documents")
    assert [(one["status"], one["progress"]) for one in listed[:3]] == [
        ("queued", 0),
        ("queued", 0),
        ("processing", 10),
    ]
    assert api.run()["status"] == "succeeded"
    embedder.release.set()
    assert {hybrid.settled(document)["status"] for document in documents} == {"ready"}


def test_a_url_is_fetched_through_egress_and_only_a_change_makes_a_new_version(api, base, shop):
    moved = Answer(status=302, headers={"Location": "/new"})
    page = Answer("<p>张伟在北京</p>".encode("gbk"), headers={"Content-Type": "text/html; charset=GB2312"})
    shop.will(moved, page, moved, page, Answer("Changed."))

    first, same = base.fetch(f"{shop.url}/old"), base.fetch(f"{shop.url}/old")

    assert (first["name"], base.text(first), same) == (f"{shop.host}/old", "张伟在北京", first)
    assert api.failed_evidence({"id": first["run_id"]}) == []
    assert base.text(base.fetch(f"{shop.url}/old")) == "Changed."
    assert api.get(f"/runs/{base.query('changed')['run_id']}")["untrusted"] is True


def test_a_redirect_to_a_host_that_is_not_allowed_is_refused(api, base, shop, model):
    api.apply(egress={"allow_private": [shop.host]})
    shop.will(Answer(status=302, headers={"Location": model.url}))

    assert (base.fetch(shop.url)["error"]["code"], model.received) == ("EGRESS_DENIED", [])


def test_a_file_may_be_larger_than_other_bodies_but_not_over_its_own_limit(api, base, shop):
    assert base.add("padded.txt", b"Some words." + bytes(9 * 2**20))["status"] == "ready"
    too_large = {"file": ("big.txt", bytes(MAX_DOCUMENT_BYTES + 1))}
    shop.will(Answer(b"", headers={"Content-Length": MAX_DOCUMENT_BYTES + 1}))

    assert "50 MiB" in api.refused("POST", f"{base.path}/documents", files=too_large)["message"]
    assert base.fetch(shop.url)["error"]["code"] == "TOO_LARGE"


@pytest.mark.parametrize(("setting", "value"), [("SOIT_PARSE_MEMORY_MB", 64), ("SOIT_PARSE_SECONDS", 0)])
def test_a_file_that_needs_too_much_fails_and_names_the_cap(base, settings, setting, value):
    setattr(settings, setting, value)
    with zipfile.ZipFile(file := BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", b"<d>" + b"<p/>" * 2_000_000 + b"</d>")

    error = base.add("bomb.docx", file.getvalue())["error"]

    assert (error["code"], setting in error["message"]) == ("TOO_LARGE", True)


def test_a_library_that_aborts_for_lack_of_memory_names_the_cap_too(base, settings):
    settings.SOIT_PARSE_MEMORY_MB = 100

    error = base.add("long.rtf", b"{\\rtf1 " + b"word word\\par " * 300_000 + b"}")["error"]

    assert (error["code"], "SOIT_PARSE_MEMORY_MB" in error["message"]) == ("TOO_LARGE", True)


def test_neither_the_database_nor_the_folder_spells_out_a_document(workspace, base):
    base.add("a.txt", "The codeword is xylophone.")

    [file] = django_settings.SOIT_DATA_DIR.glob(f"artifacts/{workspace.id}/documents/*")
    with workspace.scope():
        assert b"xyloph" not in file.read_bytes() + bytes(Chunk.objects.get().sealed)


@pytest.mark.parametrize(
    ("request_", "field"),
    [
        ({"files": {"other": ("a.txt", "x")}}, "file"),
        ({"files": [("file", ("a.txt", "x")), ("file", ("a.txt", "y"))]}, "name"),
        ({"files": {"file": ("a.txt", "x")}, "data": {"name": "a\nb"}}, "name"),
        ({"body": {"url": "file:///etc/hostname"}}, "url"),
    ],
)
def test_a_bad_upload_names_its_field_and_adds_nothing(api, base, request_, field):
    assert api.refused("POST", f"{base.path}/documents", **request_)["details"]["field"] == field
    assert api.all(f"{base.path}/documents") == []


def test_a_hold_pauses_ingestions_and_they_still_take_turns_afterwards(api, base):
    hold = api.post("/holds", {"knowledge_base": "handbook"})
    documents = [base.upload(f"{number}.txt", "Words.") for number in range(concurrency.AT_ONCE + 1)]

    eventually(lambda: len(api.all("/runs?status=paused")) == concurrency.AT_ONCE)
    assert Base.create(api, "other").add()["status"] == "ready"
    assert base.api.get(f"{base.path}/documents/{documents[-1]['id']}")["status"] == "queued"
    api.ok("DELETE", f"/holds/{hold['id']}")

    eventually(lambda: {base.settled(document)["status"] for document in documents} == {"ready"})


def test_a_failed_document_that_waits_for_its_retry_hides_no_other(api, hybrid, embedder):
    hybrid.add("a.txt", "Another clause.")
    embedder.will(embeds, Answer({}, 400), *[held(embedder)] * concurrency.AT_ONCE)
    failed = hybrid.add("long.md", sections(40))
    for number in range(concurrency.AT_ONCE):
        hybrid.upload(f"{number}.txt", "Words.")
    eventually(lambda: len(embedder.received) == 3 + concurrency.AT_ONCE)

    assert api.post(f"{hybrid.path}/documents/{failed['id']}/retry")["status"] == "queued"
    assert hybrid.found("the part number", top_k=1) == ["Another clause."]


def test_changes_to_a_base_and_to_its_documents_do_not_deadlock(api, base):
    def change(number):
        if number % 2:
            return api.send("PATCH", base.path, {"description": str(number)}).status_code
        return api.send("POST", f"{base.path}/reindex").status_code

    with ThreadPoolExecutor(4) as clients:
        assert set(clients.map(change, range(40))) == {200, 202}


def test_a_turn_is_passed_on_without_holding_the_document_against_a_retry(workspace, hybrid, embedder):
    """A retry locks the run and then the edition, so the other order could deadlock with it."""
    if connection.vendor != "postgresql":
        pytest.skip("It needs TEST_DATABASE=postgres.")
    embedder.default = held(embedder)
    documents = [hybrid.upload(f"{number}.txt", "Words.") for number in range(concurrency.AT_ONCE + 1)]
    eventually(lambda: len(embedder.received) == concurrency.AT_ONCE)

    with workspace.scope(), transaction.atomic(), connection.cursor() as cursor:
        waiting = Edition.objects.get(state=State.WAITING)
        Run.objects.select_for_update(no_key=True).get(id=waiting.run_id)
        embedder.release.set()
        held_up = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        eventually(lambda: cursor.execute(held_up).fetchall())
        assert Edition.objects.select_for_update(nowait=True, no_key=True).get(id=waiting.id)

    assert {hybrid.settled(document)["status"] for document in documents} == {"ready"}
