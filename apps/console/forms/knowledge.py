from typing import Any

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.core.forms import Lines
from apps.knowledge.definitions import KNOWLEDGE_BASES
from apps.llm.models import Model
from apps.tenancy.roles import Action


class KnowledgeBaseForm(SectionForm):
    section = KNOWLEDGE_BASES
    groups = [
        ("", ["name", "description"]),
        ("Search", ["language", "embedding_model", "rerank_model", "filter_by"]),
        ("Access", ["untrusted", "restricted"]),
    ]
    folded = ("language", "rerank_model", "filter_by")
    about_folded = "Language, reranking, filters"

    description = Derived(rows=2, help_text="It tells an agent when to search here.")
    language = Derived(
        labels=str.capitalize,
        help_text="Whose word endings to ignore. Chinese, Japanese and Korean are found with any choice.",
    )
    embedding_model = Derived(
        help_text="Finds passages by meaning too. A change embeds every document again, at its price."
    )
    rerank_model = Derived(label="Reranking model")
    filter_by = Lines(
        whole=True,
        label="Metadata that agents may filter by",
        help_text="Names, one a line. Say in the description which values they have.",
    )
    untrusted = Derived(help_text="Its documents may hold a stranger's text. One fetched by URL always may.")
    restricted = Derived(
        help_text="Only owners, admins, auditors and those with a grant reach it, even through an agent."
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("embedding_model", Model.objects.filter(kind=Model.Kind.EMBEDDING), "None: keywords only")
        self.offer("rerank_model", Model.objects.filter(kind=Model.Kind.RERANK), "None")
        self.fields["restricted"].disabled = bool(self.row) and not self.actor.can(Action.MANAGE_MEMBERS)
