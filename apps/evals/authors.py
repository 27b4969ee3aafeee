"""Who has had a hand in a pending version, and so cannot be its reviewer."""

from django.db.models import Q

from apps.accounts.models import User
from apps.evals.models import DraftAuthor, Release
from apps.ledger.models import Subject
from apps.tenancy.actors import Actor
from apps.tenancy.keys import callers_behind


def record(actor: Actor, subject: Subject, is_first_edit: bool = False) -> None:
    """Records an author of the draft. `is_first_edit` means that it had matched the published version."""
    rows = DraftAuthor.objects.filter(subject=subject)
    # An open release still has the earlier authors' work, even if they have since reverted the draft.
    if is_first_edit and not Release.objects.filter(subject=subject, ended_at=None).exists():
        rows.delete()
    known = set(rows.values_list("user_id", flat=True))
    for user_id in sorted(callers_behind(actor.user_id, actor.api_key_id) - known):
        DraftAuthor.objects.create(subject=subject, user_id=user_id)


def emails_of(release: Release) -> list[str]:
    """The authors of an open release."""
    ids = DraftAuthor.objects.filter(subject_id=release.subject_id).values_list("user_id", flat=True)
    users = User.objects.filter(
        Q(id__in=[*ids, release.principal_id]) | Q(email=release.version.published_by)
    )
    return sorted(users.values_list("email", flat=True))
