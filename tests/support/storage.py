import os
from pathlib import Path

from django.apps import apps
from django.conf import settings

from apps.core.scope import unscoped
from apps.ledger.models import Content, RequestInFlight
from apps.ledger.storage.content import read
from apps.observe.models import Log
from apps.oversight.models import Cursor
from apps.policy.models import Counter
from tests.support.seal import index_all


def everything_stored(workspace):
    """Every row of a workspace as text, with its content decrypted, and its artifacts' files."""
    # Otherwise the sealer or the indexer could change something between two of these.
    index_all(workspace)
    # The clock writes logs, counters and cursors in its own time, and a request is unlisted after its answer.
    own_time = (Log, Counter, Cursor, RequestInFlight)
    scoped = [one for one in apps.get_models() if hasattr(one, "workspace_id") and one not in own_time]
    with unscoped():
        rows = [
            list(model.objects.filter(workspace_id=workspace.id).order_by("id").values()) for model in scoped
        ]
        contents = [
            read(row.run, row) for row in Content.objects.filter(workspace_id=workspace.id).order_by("id")
        ]
    return repr([rows, contents, [path.read_bytes() for path in stored_files(workspace)]])


def stored_files(workspace):
    """Unlike `Path.glob`, this does not raise if a folder is deleted while it looks."""
    found = os.walk(settings.SOIT_DATA_DIR / "artifacts" / workspace.id)
    return sorted(Path(folder, name) for folder, _, names in found for name in names)
