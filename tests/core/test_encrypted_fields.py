"""Encrypted fields while keys are changed, and after one is lost."""

import json
from base64 import b64encode

import pytest
from django.db import IntegrityError, connection, transaction

from apps.audit.models import AuditEvent
from apps.core.crypto import keyring
from apps.core.crypto.columns import Renewal
from apps.core.crypto.fields import PREFIX
from apps.evals.models import Suite
from apps.ledger.models import Run, Thread
from apps.observe.models import Unsealed
from apps.observe.seal import triggers
from tests.support.seal import problems, seal_all
from tests.support.suites import POLICY, define
from tests.support.workspaces import Workspace


def stored(table, column, workspace):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {column} FROM {table} WHERE workspace_id = %s ORDER BY id", [workspace.id])
        return [value for (value,) in cursor.fetchall()]


def test_equal_labels_look_alike_only_within_a_workspace_and_equal_texts_never(server, workspace, api):
    for _ in range(2):
        api.run("Hello", end_user="ada")
    for one in (workspace, other := Workspace(server)):
        with one.scope():
            Thread.objects.create(principal_id="usr_1", name="talk")

    assert [len(set(stored("ledger_run", name, workspace))) for name in ("end_user", "input_summary")] == [
        1,
        2,
    ]
    assert not set(stored("ledger_thread", "name", workspace)) & set(stored("ledger_thread", "name", other))


def test_a_filter_that_cannot_work_is_an_error_and_not_an_empty_result(empty):
    with empty.scope(), pytest.raises(TypeError, match="cannot be searched"):
        Run.objects.filter(error_message="x").exists()


def test_under_a_second_key_labels_are_found_and_stay_unique(workspace, api, shop, settings):
    run = api.run(end_user="ada", metadata={"a": "b"})
    api.invoke("refund", {"order": "7"}, key="once")
    with workspace.scope():
        Thread.objects.create(principal_id="usr_1", name="talk")
    # The old key stays first, since all tests share this database. The rows move to the new one.
    old, dev = settings.SOIT_ENCRYPTION_KEYS, workspace.member("dev")
    settings.SOIT_ENCRYPTION_KEYS = [*old, "new"]
    with workspace.scope():
        moved = [(Run, "end_user"), (Run, "idempotency_key"), (Thread, "name")]
        for model, name in moved:
            field, table = model._meta.get_field(name), model._meta.db_table
            for row_id, value in model.objects.exclude(**{name: ""}).values_list("id", name):
                with connection.cursor() as cursor:
                    sql = f"UPDATE {table} SET {name} = %s WHERE id = %s"
                    cursor.execute(sql, [field.token_for(value, "new"), row_id])
    try:
        assert [one["id"] for one in api.all("/runs?end_user=ada&metadata.a=b")] == [run["id"]]
        assert api.invoke("refund", {"order": "7"}, key="once").is_success
        assert dev.invoke("refund", {"order": "8"}, key="once").is_success
        assert [one.headers["Idempotency-Key"] == "once" for one in shop.received] == [True, False]
        with workspace.scope(), pytest.raises(IntegrityError):
            Thread.objects.create(principal_id="usr_1", name="talk")
    finally:
        for model in (Run, Thread):
            while (renewal := Renewal()).renew(model) or renewal.stale:
                pass


def test_a_value_that_no_key_decrypts_survives_a_save_and_waits_for_its_seal(workspace, api, settings):
    define(api, POLICY)
    seal_all(workspace)
    keys = settings.SOIT_ENCRYPTION_KEYS
    field = AuditEvent._meta.get_field("details")
    with workspace.scope():
        settings.SOIT_ENCRYPTION_KEYS = [*keys, "lost"]
        unreadable = Suite._meta.get_field("cases")
        tokens = [
            token_under(one, "lost", value) for one, value in ((unreadable, [POLICY]), (field, {"a": 1}))
        ]
        settings.SOIT_ENCRYPTION_KEYS = keys
        Suite.objects.update(cases=unreadable.decrypt(tokens[0]))
        event = AuditEvent.objects.create(action="suite.updated", details=field.decrypt(tokens[1]))

        (suite := Suite.objects.get()).save()
        seal_all(workspace)

        assert (suite.cases, list(Unsealed.objects.values_list("id", flat=True))) == ([], [event.id])
        settings.SOIT_ENCRYPTION_KEYS = [*keys, "lost"]
        seal_all(workspace)
        assert (Suite.objects.get().cases, Unsealed.objects.exists()) == ([POLICY], False)
        Renewal().renew(Suite)
        Renewal().renew(AuditEvent, triggers.reencrypting_audit)
    settings.SOIT_ENCRYPTION_KEYS = keys
    assert problems(workspace) == []


def token_under(field, key, value):
    data = json.dumps(value).encode()
    return (
        PREFIX + b64encode(keyring.encrypt_repeatably(data, owner=field.owner, within="", key=key)).decode()
    )


def test_an_audit_event_changes_only_in_its_encryption(workspace):
    with workspace.scope():
        with pytest.raises(IntegrityError), transaction.atomic():
            AuditEvent.objects.update(details={"a": 1})
        with pytest.raises(IntegrityError), transaction.atomic(), triggers.reencrypting_audit():
            AuditEvent.objects.update(actor="someone")
