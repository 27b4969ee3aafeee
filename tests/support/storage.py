from django.apps import apps
from django.conf import settings

from apps.core.scope import unscoped
from apps.ledger.models import Content
from apps.ledger.storage.content import read
from apps.observe.models import Log
from tests.support.seal import seal_all


def everything_stored(workspace):
    """Every row of a workspace as text, with its content decrypted, and its artifacts' files."""
    # Otherwise the sealer could change something between two of these.
    seal_all(workspace)
    scoped = [model for model in apps.get_models() if hasattr(model, "workspace_id") and model is not Log]
    with unscoped():
        rows = [
            list(model.objects.filter(workspace_id=workspace.id).order_by("id").values()) for model in scoped
        ]
        contents = [
            read(row.run, row) for row in Content.objects.filter(workspace_id=workspace.id).order_by("id")
        ]
    files = [
        path.read_bytes()
        for path in sorted((settings.SOIT_DATA_DIR / "artifacts" / workspace.id).glob("*/*"))
    ]
    return repr([rows, contents, files])
