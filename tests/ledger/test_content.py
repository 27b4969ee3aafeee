import hashlib

import pytest
from django.conf import settings

from apps.core.errors import SoitError
from apps.core.limits import MAX_SUMMARY_BYTES
from apps.ledger.models import Content, Run, Step
from apps.ledger.storage.content import Contents
from tests.support.openai import calls
from tests.support.seal import problems, seal_all
from tests.support.upstream import Answer


def test_a_large_result_reaches_the_model_whole_and_is_kept_as_an_encrypted_artifact(
    workspace, api, model, shop
):
    result = {"text": "é" * 25_000 + "the very end", "password": "hunter22"}
    shop.will(Answer(result))
    model.will(calls(("lookup", {"order": "7"})))

    run = api.run()

    assert "the very end" in model.received[1].json["messages"][-1]["content"]
    [artifact] = api.record(run)["artifacts"]
    download = api.send("GET", f"/runs/{run['id']}/artifacts/{artifact['id']}")
    assert download.json() == {**result, "password": "[redacted]"}
    assert (len(download.content), hashlib.sha256(download.content).hexdigest()) == (
        artifact["size"],
        artifact["sha256"],
    )
    assert download.headers["Content-Disposition"].startswith("attachment")
    [file] = (settings.SOIT_DATA_DIR / "artifacts" / workspace.id).glob("*/*")
    assert b"the very end" not in file.read_bytes()
    with workspace.scope():
        assert len(Step.objects.get(key="turn-1/tool-1").output_summary.encode()) <= MAX_SUMMARY_BYTES


def test_content_is_encrypted_and_its_digest_is_salted_for_each_run(workspace, api):
    api.run("The same words")
    api.run("The same words")

    with workspace.scope():
        assert len({run.input_digest for run in Run.objects.all()}) == 2
        assert not any(b"same words" in bytes(row.ciphertext) for row in Content.objects.all())


@pytest.mark.parametrize(
    ("result", "rows"),
    [
        ({"text": "é\0\u2028", "sum": 1.0, "large": 10**30, "none": None}, 0),
        ({"password": "hunter22"}, 1),
        ({"text": "a" * MAX_SUMMARY_BYTES}, 1),
    ],
)
def test_a_direct_calls_content_has_a_row_only_if_its_summary_leaves_something_out(
    workspace, api, shop, result, rows
):
    shop.will(Answer(result))

    first, repeat = (api.invoke("refund", {"order": "7"}, key="once").json() for _ in range(2))

    assert first["result"] == repeat["result"] == result
    assert len(shop.received) == 1
    seal_all(workspace)
    assert problems(workspace) == []
    with workspace.scope():
        assert Content.objects.count() == rows


def test_content_that_is_kept_in_a_summary_is_read_through_a_stale_run_and_not_once_changed(
    workspace, api, shop
):
    shop.will(Answer({"paid": 7}))
    api.invoke("refund", {"order": "7"})
    seal_all(workspace)

    with workspace.scope():
        run, stale, bare = Run.objects.get(), Run.objects.get(), Run.objects.only("status").get()
        stale.output_digest = stale.output_summary = ""
        for one in (run, stale, bare):
            for digests in (None, [run.output_digest]):
                assert Contents([one], digests).value(run.id, run.output_digest) == {"paid": 7}
        Run.objects.update(output_summary='{"paid": 8}')
        with pytest.raises(SoitError, match="is gone"):
            Contents([Run.objects.get()]).value(run.id, run.output_digest)
    assert problems(workspace) == [f"{run.id} had its content edited or removed"]


def test_content_in_a_summary_is_not_called_gone_while_only_its_key_is_missing(workspace, api, shop):
    api.invoke("refund", {"order": "7"})

    with workspace.scope():
        run = Run.objects.get()
        # A token decrypts in no other column.
        elsewhere = Step._meta.get_field("output_summary").encrypt(run.output_summary)
        run.output_summary = Run._meta.get_field("output_summary").decrypt(elsewhere)
        with pytest.raises(SoitError, match="SOIT_ENCRYPTION_KEYS"):
            Contents([run]).value(run.id, run.output_digest)
