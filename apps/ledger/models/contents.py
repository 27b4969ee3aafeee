"""Whole inputs and outputs."""

from django.db import models

from apps.ledger.models.runs import Run
from apps.tenancy.models import Scoped


class Artifact(Scoped):
    """A payload too large for a row. `size` and `sha256` describe its download, which is redacted."""

    id_prefix = "art"

    run = models.ForeignKey(Run, models.PROTECT, related_name="artifacts")
    name = models.CharField(max_length=300)
    content_type = models.CharField(max_length=100, default="application/json")
    size = models.PositiveBigIntegerField()
    sha256 = models.CharField(max_length=64)
    path = models.CharField(max_length=255)


class Content(Scoped):
    """A whole input or output, encrypted, here or in an artifact. Other rows name it by its digest."""

    id_prefix = "cnt"

    run = models.ForeignKey(Run, models.PROTECT, related_name="contents", db_index=False)
    digest = models.CharField(max_length=64)
    ciphertext = models.BinaryField(null=True)
    artifact = models.OneToOneField(Artifact, models.PROTECT, null=True, related_name="content")

    class Meta(Scoped.Meta):
        indexes = [models.Index(fields=["run", "digest"])]
