from django.db import transaction

from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision


def test_what_a_rolled_back_transaction_read_is_not_served_when_its_revision_is_reused(workspace):
    loads = []

    @per_revision
    def name_of(row):
        loads.append(row.revision)
        return Workspace.objects.get(id=row.id).name

    def rename(name):
        Workspace.objects.filter(id=workspace.id).update(name=name)
        Workspace.objects.get(id=workspace.id).raise_revision()
        return Workspace.objects.get(id=workspace.id)

    with workspace.scope():
        with transaction.atomic():
            undone = rename("undone")
            assert name_of(undone) == "undone"
            transaction.set_rollback(True)
        kept = rename("kept")

        assert kept.revision == undone.revision
        assert [name_of(kept), name_of(kept)] == ["kept", "kept"]
    assert len(loads) == 2
