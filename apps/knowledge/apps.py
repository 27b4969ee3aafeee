from functools import partial

from django.apps import AppConfig


class KnowledgeConfig(AppConfig):
    name = "apps.knowledge"

    def ready(self) -> None:
        from apps.knowledge import disclosures, indexes, memory, models, signatures
        from apps.knowledge.ingestion import base_runs, parser_process, reindex, runs
        from apps.knowledge.search import retrieval
        from apps.ledger.access import runs as run_access
        from apps.ledger.actions import reruns
        from apps.ledger.journal import executors, retry_reuse
        from apps.policy import arguments
        from apps.ports import result_files
        from apps.tenancy import members
        from apps.tenancy.definitions import dependants

        executor = partial(executors.Executor, base_runs.pin_nothing, follows_published=True)
        for mode, made in {
            models.KIND: executor(retrieval.execute, retrieval.read_input),
            runs.MODE: executor(runs.execute, base_runs.takes_no_input, runs.on_retry),
            indexes.MODE: executor(reindex.execute, base_runs.takes_no_input, reindex.on_retry),
        }.items():
            executors.register(mode, made)
            # The base's own rows record the progress, so a retry reuses no steps.
            retry_reuse.rules[mode] = lambda *_: set()
        result_files.readers.append(parser_process.read_result)
        dependants.append(models.users_of)
        members.on_leaving.append(memory.forget)
        run_access.closers.append(disclosures.closed_to)
        reruns.on_copy.append(disclosures.carry)
        arguments.sources.append(signatures.signatures)
