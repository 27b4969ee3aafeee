"""The seal from the inside: checking one workspace's, and changing what the database would refuse."""

import io
import zipfile
from contextlib import contextmanager
from datetime import timedelta

from django.db import connection, transaction
from django.utils import timezone
from jsonschema import Draft202012Validator

from apps.observe.bundles import verifier
from apps.observe.index import indexer
from apps.observe.models import Log, Retention, Unsealed
from apps.observe.retention import sweeper
from apps.observe.seal import keys, logs, notes, sealer, triggers
from apps.observe.seal import verifier as seal_verifier


def seal_all(workspace):
    with workspace.scope():
        sealer.seal(list(Unsealed.objects.values_list("id", flat=True)))


def index_all(workspace):
    """Seals and indexes now. It makes the log and the index too, so the clock has nothing left to write."""
    seal_all(workspace)
    with workspace.scope():
        logs.open_log()
        while indexer.index_batch():
            pass


def checked(workspace, *kept):
    """What `soit verify --ledger` finds in one workspace. `kept` are checkpoints, as text."""
    report, kept = seal_verifier.Report(), [notes.Checkpoint.opened(one, keys.public()) for one in kept]
    with workspace.scope():
        for log in Log.objects.order_by("id"):
            seal_verifier.check_log(
                report, log.id, keys.public(), [one for one in kept if one.origin == log.origin]
            )
        seal_verifier.find_strays(report)
    return report


def problems(workspace, *kept):
    return [f"{one['id']} {one['problem']}" for one in checked(workspace, *kept).problems]


def checkpoint(api):
    return api.send("GET", "/audit/checkpoint").raise_for_status().text


@contextmanager
def audit_unguarded():
    with transaction.atomic(), connection.cursor() as cursor:
        for event in ("update", "delete"):
            table = "" if connection.vendor == "sqlite" else "ON audit_auditevent"
            cursor.execute(f"DROP TRIGGER soit_audit_{event} {table}")
        yield
        triggers.install()


def days_pass(workspace, days):
    """Does what the clock's retention would do then."""
    seal_all(workspace)
    with workspace.scope():
        for job in (sweeper.erase_due, sweeper.remove_due):
            list(job(Retention.objects.get(), timezone.now() + timedelta(days=days)))


def files_in(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def bundle(api, run):
    return files_in(api.send("GET", f"/runs/{run['id']}/evidence").raise_for_status().content)


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            archive.writestr(name, content)
    return data.getvalue()


def faults_of(files, trusted=None):
    verdict = verifier.verify(io.BytesIO(zipped(files)), trusted or keys.public())
    return [f"{one['id']} {one['problem']}" for one in verdict.problems]


def validator(api, schema):
    Draft202012Validator.check_schema(found := api.get(f"/schemas/{schema}.v1.json"))
    return Draft202012Validator(found)
