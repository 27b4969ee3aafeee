"""Whole inputs and outputs."""

from django.db import models

from apps.ledger.models.keys import unindexed_workspace
from apps.ledger.models.runs import Run
from apps.ledger.models.subjects import Thread
from apps.tenancy.models import Scoped

#: So much of a digest tells a run's contents apart well enough for their index.
INDEXED_LENGTH = 8
#: The length is no parameter, since a database matches an index's expression by its text.
START_OF_DIGEST = models.Func(models.F("digest"), template=f"SUBSTR(%(expressions)s, 1, {INDEXED_LENGTH})")


class Artifact(Scoped):
    """A payload too large to be shown whole. `size` and `sha256` describe its download, which is redacted.

    One with no `path` is in the database. It has no `sha256` and only a rough size until `content.measured`.
    """

    id_prefix = "art"
    #: The `content_type` of one that holds a file, its text or its view. See `storage.run_files`.
    KEPT_FILE = "application/vnd.soit.file+json"

    workspace = unindexed_workspace()
    run = models.ForeignKey(Run, models.PROTECT, related_name="artifacts")
    name = models.CharField(max_length=300)
    content_type = models.CharField(max_length=100, default="application/json")
    size = models.PositiveBigIntegerField()
    sha256 = models.CharField(max_length=64)
    path = models.CharField(max_length=255)


class Content(Scoped):
    """A whole input or output, encrypted, here or in an artifact's file. Rows name it by its digest."""

    id_prefix = "cnt"

    workspace = unindexed_workspace()
    run = models.ForeignKey(Run, models.PROTECT, related_name="contents", db_index=False)
    digest = models.CharField(max_length=64)
    ciphertext = models.BinaryField(null=True)
    artifact = models.OneToOneField(Artifact, models.PROTECT, null=True, related_name="content")
    #: It is a turn's request without its parts. See `storage.outlines`.
    is_outline = models.BooleanField(default=False, db_default=False)

    #: In place of the ciphertext, for a value that has no row because its run's summary is the whole of it.
    summary = ""

    class Meta(Scoped.Meta):
        indexes = [models.Index(models.F("run"), START_OF_DIGEST, name="content_by_digest")]


class Part(Scoped):
    """A message, the instructions or the tools of a conversation's requests: compressed, then encrypted."""

    id_prefix = "prt"

    workspace = unindexed_workspace()
    conversation = models.ForeignKey(Thread, models.PROTECT, related_name="+", db_index=False)
    digest = models.BigIntegerField()
    ciphertext = models.BinaryField()
    #: The run that first sent it, or whose answer it repeats. The part may outlast that run's record.
    first_run_id = models.CharField(max_length=40)
    #: That run is in another conversation, from which this one was forked.
    is_borrowed = models.BooleanField(default=False)

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["conversation", "digest"], name="part_stored_once")]
        indexes = [
            models.Index(fields=["first_run_id"], condition=models.Q(is_borrowed=True), name="part_borrowed")
        ]


class DigestKey(Scoped):
    """The workspace's key for the digests by which conversations and end users are recognised."""

    id_prefix = "dgk"

    sealed_key = models.BinaryField()

    class Meta(Scoped.Meta):
        constraints = [models.UniqueConstraint(fields=["workspace"], name="one_digest_key")]
