import os
from typing import Any

from django.db import models
from django.utils.functional import cached_property

from apps.core.crypto import keyring
from apps.core.crypto.fields import EncryptedJSON, SearchableLabels, SearchableText
from apps.ledger.models import KNOWLEDGE_BASE, Run, Step, Subject
from apps.tenancy.models import Group, Membership, Scoped

KIND = KNOWLEDGE_BASE
#: A chunk's number is its edition's number, shifted left by this, plus its position.
POSITION_BITS = 20
REMEMBER, RECALL = MEMORY_REFS = ("memory:remember", "memory:recall")


class KnowledgeBase(Subject):
    """A searchable set of documents. It has no draft: each change is published at once."""

    id_prefix = "kb"

    description = models.TextField(blank=True)
    language = models.CharField(max_length=32, default="english")
    embedding_model = models.CharField(max_length=64, null=True)  # noqa: DJ001
    rerank_model = models.CharField(max_length=64, null=True)  # noqa: DJ001
    untrusted = models.BooleanField(default=False)
    #: The names of the metadata that an agent's model is offered to filter by.
    filter_by = models.JSONField(default=list, db_default=models.Value([], models.JSONField()))
    sealed_salt = models.BinaryField()

    class Meta:
        base_manager_name = Scoped.Meta.base_manager_name

    def save(self, **kwargs: Any) -> None:
        self.kind = KIND
        self.sealed_salt = self.sealed_salt or keyring.encrypt(os.urandom(32), owner=self.id)
        super().save(**kwargs)

    @property
    def ref(self) -> str:
        return f"{KIND}:{self.name}"

    @property
    def refs(self) -> list[str]:
        return [f"model:{name}" for name in (self.embedding_model, self.rerank_model) if name]

    @cached_property
    def salt(self) -> bytes:
        """The key for hashing terms, so that the index reveals no word and no two bases share a row."""
        return keyring.decrypt(self.sealed_salt, owner=self.id)

    def locked(self) -> "KnowledgeBase":
        """Locks the base until the transaction ends, and returns a fresh copy."""
        # Lock only the parent row, which `save()` also locks first.
        Subject.objects.select_for_update(no_key=True).get(id=self.id)
        return KnowledgeBase.objects.get(id=self.id)


def users_of(ref: str) -> list[str]:
    return [
        f"{KIND} {base}"
        for base in KnowledgeBase.present()
        if base.published is not None and ref in base.published.allowlist
    ]


class State(models.TextChoices):
    WAITING = "waiting"
    BUILDING = "building"
    LIVE = "live"
    #: Withdrawn: nothing more is written for it, and its data is being removed.
    GONE = "gone"


class Document(Scoped):
    id_prefix = "doc"

    base = models.ForeignKey(KnowledgeBase, models.PROTECT, related_name="documents", db_index=False)
    #: Not unique, or refusing a name would show that a hidden document has it.
    name = models.CharField(max_length=255)
    #: The folder that its newest file came from, if any. Only a sync of that folder removes it.
    folder = models.CharField(max_length=255, blank=True, db_default="")
    metadata = SearchableLabels(default=dict, db_default=models.Value({}, models.JSONField()))
    #: Only its readers may read it. This outlasts them, so that losing the last one does not open it.
    restricted = models.BooleanField(default=False, db_default=False)

    class Meta(Scoped.Meta):
        indexes = [
            models.Index(
                fields=["workspace", "base"], condition=models.Q(restricted=True), name="document_restricted"
            ),
            models.Index(fields=["base", "name"], name="document_name"),
        ]

    def __str__(self) -> str:
        return self.name


class Reader(Scoped):
    """A member, a service account or a group that may read a restricted document."""

    id_prefix = "rdr"

    document = models.ForeignKey(Document, models.CASCADE, related_name="readers")
    member = models.ForeignKey(Membership, models.CASCADE, null=True, related_name="+")
    group = models.ForeignKey(Group, models.CASCADE, null=True, related_name="+")


class Disclosure(Scoped):
    """A thread or a tree of runs that holds text of a restricted document. It outlasts the document."""

    id_prefix = "dsc"

    #: The id of the thread, or else of the run at the top of the tree.
    holder_id = models.CharField(max_length=40)
    document_id = models.CharField(max_length=40)

    class Meta(Scoped.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["workspace", "holder_id", "document_id"], name="disclosure_unique"
            )
        ]


class Edition(Scoped):
    """One version of a document. At most one edition is live, and at most one more is being prepared."""

    id_prefix = "edn"

    base = models.ForeignKey(KnowledgeBase, models.PROTECT, related_name="editions", db_index=False)
    #: Null once it is gone.
    document = models.ForeignKey(Document, models.PROTECT, null=True, related_name="editions")
    state = models.CharField(max_length=16, choices=State, default=State.WAITING)
    number = models.BigIntegerField(unique=True)
    #: Its latest ingestion.
    run = models.ForeignKey(Run, models.PROTECT, related_name="+")
    #: Where it was fetched from, without the query.
    url = models.CharField(max_length=2000, blank=True)
    content_type = models.CharField(max_length=200, blank=True)
    sha256 = models.CharField(max_length=64, blank=True)
    size = models.PositiveBigIntegerField(null=True)
    format = models.CharField(max_length=16, blank=True)
    pages = models.PositiveIntegerField(null=True)
    #: 0 until all chunks are stored.
    chunk_count = models.PositiveIntegerField(default=0)
    #: Its share of the keyword index, which a search that leaves it out subtracts from the base's totals.
    indexed_chunks = models.PositiveIntegerField(default=0, db_default=0)
    indexed_words = models.PositiveBigIntegerField(default=0, db_default=0)
    #: Readers that came with it and that the document gets when it goes live, as `ids`.
    next_readers = models.JSONField(null=True)
    warnings = EncryptedJSON(default=list)
    #: In percent.
    progress = models.PositiveSmallIntegerField(default=0)

    class Meta(Scoped.Meta):
        indexes = [
            models.Index(fields=["base", "state"]),
            models.Index(fields=["state", "workspace", "id"]),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["document"], condition=models.Q(state=State.LIVE), name="one_live_edition"
            ),
            models.UniqueConstraint(
                fields=["document"], condition=~models.Q(state=State.LIVE), name="one_pending_edition"
            ),
        ]

    @property
    def path(self) -> str:
        return f"{self.workspace_id}/documents/{self.id}"

    @property
    def first(self) -> int:
        """The number of its first chunk."""
        return self.number << POSITION_BITS

    @property
    def span(self) -> tuple[int, int]:
        return self.first, self.first + (1 << POSITION_BITS) - 1


class Chunk(Scoped):
    id_prefix = "chk"

    edition = models.ForeignKey(Edition, models.PROTECT, related_name="chunks")
    number = models.BigIntegerField(unique=True)
    page = models.PositiveIntegerField(null=True)
    #: Its text, its heading and its table's columns, encrypted.
    sealed = models.BinaryField()
    #: The term keys of its postings, once it is indexed. `length` is its word count.
    keys = models.BinaryField(null=True)
    length = models.PositiveIntegerField(default=0)

    @property
    def position(self) -> int:
        return self.number & ((1 << POSITION_BITS) - 1)


class Posting(models.Model):
    """One term's occurrences in one chunk.

    A chunk has about a hundred, so there is no id or workspace column. The term is hashed with its base's
    salt.
    """

    pk = models.CompositePrimaryKey("term", "chunk", "count", "length")
    term = models.BigIntegerField()
    chunk = models.BigIntegerField()
    count = models.SmallIntegerField()
    length = models.SmallIntegerField()


class Term(models.Model):
    term = models.BigIntegerField(primary_key=True)
    #: How many chunks have it.
    total = models.BigIntegerField()


class Index(Scoped):
    """The vectors that one model makes of one base."""

    id_prefix = "idx"

    base = models.ForeignKey(KnowledgeBase, models.PROTECT, related_name="indexes")
    model = models.CharField(max_length=64)
    state = models.CharField(max_length=16, choices=State, default=State.BUILDING)
    batch_size = models.PositiveSmallIntegerField()
    dimensions = models.PositiveIntegerField(null=True)
    #: The run that embeds the chunks that the index lacks.
    run = models.ForeignKey(Run, models.PROTECT, null=True, related_name="+")
    remove_after = models.DateTimeField(null=True)

    class Meta(Scoped.Meta):
        verbose_name_plural = "indexes"


class Vector(Scoped):
    """The database holds every vector. pgvector and Milvus hold copies, to find the nearest."""

    id_prefix = "vec"

    index = models.ForeignKey(Index, models.PROTECT, related_name="vectors", db_index=False)
    #: The chunk's number.
    number = models.BigIntegerField()
    #: Little-endian 32-bit floats, normalized to unit length.
    data = models.BinaryField()
    #: The name of the vector store that has a copy, if any.
    store = models.CharField(max_length=32, blank=True)

    class Meta(Scoped.Meta):
        indexes = [models.Index(fields=["index", "store", "number"])]
        constraints = [models.UniqueConstraint(fields=["index", "number"], name="one_vector_per_chunk")]


class Citation(Scoped):
    """A passage that a search returned. It outlasts its document, and its text is in the run's output."""

    id_prefix = "cit"

    run = models.ForeignKey(Run, models.PROTECT, related_name="citations")
    rank = models.PositiveSmallIntegerField()
    document_id = models.CharField(max_length=40)
    chunk_id = models.CharField(max_length=40)
    page = models.PositiveIntegerField(null=True)


class Note(Scoped):
    """What one agent remembers of one user."""

    id_prefix = "note"

    agent = models.ForeignKey(Subject, models.PROTECT, related_name="+")
    principal_id = models.CharField(max_length=40)
    end_user = SearchableText(blank=True)
    step = models.OneToOneField(Step, models.PROTECT, related_name="+")
    sealed = models.BinaryField()
    #: The run that wrote the note had read untrusted text.
    untrusted = models.BooleanField()

    class Meta(Scoped.Meta):
        indexes = [models.Index(fields=["principal_id", "agent", "end_user"])]

    @cached_property
    def text(self) -> str:
        return keyring.decrypt(self.sealed, owner=self.id).decode()
