"""A run's kept file, for one reader."""

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from apps.core.errors import not_found
from apps.ledger.access import readings
from apps.ledger.access.runs import find_run, require_content
from apps.ledger.storage import run_files
from apps.tenancy.actors import Actor


def file_response(actor: Actor, run_id: str, file_id: str) -> HttpResponse:
    """Authorises and audits the download.

    Whatever the file claims to be, only a real picture is sent under a type that a browser would open.
    """
    run = find_run(actor, run_id)
    require_content(actor, run)
    if run.erased_at:
        raise run.erased()
    if (file := run_files.load(run, file_id)) is None:
        raise not_found("file", file_id)
    readings.record(actor, [run], readings.Via.ARTIFACT)
    headers = {
        "Content-Disposition": content_disposition_header(as_attachment=True, filename=file.name),
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    media_type = run_files.picture_type(file.data) or run_files.UNKNOWN_TYPE
    return HttpResponse(file.data, content_type=media_type, headers=headers)
