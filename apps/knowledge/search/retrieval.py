"""A query is a run of its base: embed, search, rerank, cite. Agents and workflows start it as a child."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from apps import ports
from apps.core import loop
from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.knowledge import disclosures, metadata
from apps.knowledge.indexes import DEFAULT_TOP_K, QUERY_PROPERTIES, QUERY_SCHEMA
from apps.knowledge.ingestion import embeddings
from apps.knowledge.models import KIND, Index, KnowledgeBase
from apps.knowledge.search import citations, ranking, vectors
from apps.ledger.actions import start as ledger_start
from apps.ledger.journal.journal import Journal
from apps.ledger.labels import Labels
from apps.ledger.models import Run, StepType, Subject
from apps.ledger.outcomes import AttemptResult
from apps.llm import targets as models
from apps.ports.targets import Builtin
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_actor_behind
from apps.tenancy.models import Workspace
from apps.tools.schemas.validation import checked_object

#: The fewest passages that a reranking model chooses among.
RERANKED = 30

_searchers = ThreadPoolExecutor(4, thread_name_prefix="search")


def start(actor: Actor, base: KnowledgeBase, query: dict[str, Any], labels: Labels) -> Run:
    """Starts a search for a caller who waits, so a limit or a hold is reported at once."""
    require_key_for(actor, base)
    return ledger_start.start_run(actor, base, query, labels, brought={"is_awaited": True})


def require_key_for(actor: Actor, base: KnowledgeBase) -> None:
    if not actor.key_allows(base.ref):
        raise SoitError(Code.NOT_IN_ALLOWLIST, f"{base.ref} is not among this API key's allowed tools.")


def read_input(run: Run, given: Any) -> dict[str, Any]:
    # First, since it explains a mistake better than the schema does.
    if isinstance(given, dict) and "filter" in given:
        metadata.checked_filter(given["filter"])
    return checked_object(QUERY_SCHEMA, given, "")


def within(fixed: dict[str, Any] | None, arguments: Any) -> Any:
    """A model's arguments for a search, narrowed by the filter that its agent has for the base."""
    if not (fixed and isinstance(arguments, dict)):
        return arguments
    return {**arguments, "filter": metadata.narrowed(fixed, arguments.get("filter", {}))}


def schema_for_a_model(spec: dict[str, Any]) -> dict[str, Any]:
    """Offers only the base's `filter_by`. A model would guess at other names, and find nothing."""
    properties = {name: rule for name, rule in QUERY_PROPERTIES.items() if name != "filter"}
    if names := spec.get("filter_by"):
        properties["filter"] = {
            "type": "object",
            "properties": {name: {"type": "array", "items": {"type": "string"}} for name in names},
            "description": "Only documents that have one of the listed values, for each name that you give.",
        }
    return {**QUERY_SCHEMA, "properties": properties}


def description_of(base: Subject, spec: dict[str, Any]) -> str:
    """The description that a model sees for the base's search tool."""
    about = f" {spec['description']}" if spec.get("description") else ""
    return f"Search the documents of {base.name}.{about} Name the document and page that you answer from."


async def execute(journal: Journal) -> dict[str, Any]:
    run = journal.run
    assert run.version is not None
    journal.is_awaited = bool(journal.pinned.get("is_awaited")) and not run.origin
    spec, text, top_k = (
        run.version.spec,
        journal.input["query"],
        int(journal.input.get("top_k", DEFAULT_TOP_K)),
    )
    index_id, vector = "", b""
    if source := spec["answers_from"]:
        embed = ports.Call(
            "embed", StepType.MODEL, f"model:{source['model']}", {"input": [text]}, models.resolve
        )
        index_id, vector = (
            source["index"],
            vectors.packed((await _result_of(journal, embed))["embeddings"][0]),
        )
    asked = {"query": text, "top_k": max(top_k, RERANKED) if spec["rerank_model"] else top_k}
    if wanted := journal.input.get("filter"):
        asked["filter"] = metadata.checked_filter(wanted)
    resolve = partial(_resolve, run, index_id, vector)
    search = ports.Call("search", StepType.RETRIEVAL, f"{KIND}:{run.name}", asked, resolve)
    results = (await _result_of(journal, search))["results"]
    if spec["rerank_model"] and results:
        results = await _reranked(journal, spec, results, top_k)
    await in_database(citations.record, journal, results)
    return {"results": results}


async def _reranked(journal: Journal, spec: dict[str, Any], results: list[Any], top_k: int) -> list[Any]:
    request = {
        "query": journal.input["query"],
        "documents": [f"{one['heading']}\n{one['text']}".strip() for one in results],
        "top_n": min(top_k, len(results)),
    }
    ref, fallbacks = f"model:{spec['rerank_model']}", spec["rerank_fallbacks"]
    # The search's step already holds the passages.
    record = {**request, "documents": len(results)}
    call = ports.Call("rerank", StepType.MODEL, ref, request, models.resolve, record, fallbacks)
    ranking = (await _result_of(journal, call))["results"]
    return [{**results[one["index"]], "score": one["score"]} for one in ranking]


async def _result_of(journal: Journal, call: ports.Call) -> Any:
    if (outcome := await ports.call(journal, call)).error:
        raise outcome.error
    return outcome.result


def _resolve(run: Run, index_id: str, vector: bytes, workspace: Workspace, ref: str) -> ports.Target:
    base = KnowledgeBase.find(run.subject_id or "")
    is_untrusted = base.untrusted or base.editions.filter(url__gt="").exists()
    return _Search(ref, run, base, index_id, vector, is_untrusted)


@dataclass(frozen=True)
class _Search(Builtin):
    run: Run
    base: KnowledgeBase
    index_id: str
    vector: bytes
    has_untrusted_text: bool

    max_attempts = 2
    error_code = Code.SERVICE_UNAVAILABLE

    @property
    def is_untrusted(self) -> bool:
        return self.has_untrusted_text

    async def send(self, attempt: ports.Attempt, arguments: Any) -> ports.Reply:
        try:
            return self.reply({"results": await loop.in_threads(_searchers, self._search, arguments)})
        except outages.ERRORS:
            raise ports.Failure(AttemptResult.ERRORED, outages.unavailable()) from None
        except SoitError as error:
            may_pass = error.code is Code.SERVICE_UNAVAILABLE
            raise ports.Failure(
                AttemptResult.ERRORED if may_pass else AttemptResult.REJECTED, error
            ) from None

    def _search(self, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        question = ranking.Question(
            text=arguments["query"],
            count=arguments["top_k"],
            wanted=arguments.get("filter", {}),
            index=self._index(),
            vector=self.vector,
        )
        # Read afresh: the groups that the run was stamped with may have changed since.
        actor = require_actor_behind(self.run.principal_id, self.run.api_key_id)
        found = ranking.search(actor, self.base, question)
        disclosures.record(self.run, found.restricted)
        return found.results

    def _index(self) -> Index | None:
        if not self.index_id:
            return None
        if (index := Index.objects.filter(id=self.index_id).first()) is None:
            message = f"{self.base} has been given another embedding model since. Make the query again."
            raise SoitError(Code.CONFLICT, message)
        embeddings.require_fit(index, len(self.vector) // 4)
        return index
