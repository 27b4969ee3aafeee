from functools import partial

from django.apps import AppConfig


class KnowledgeConfig(AppConfig):
    name = "apps.knowledge"

    def ready(self) -> None:
        from apps.knowledge import indexes, ingestion, memory, models, reindexing, retrieval, working
        from apps.ledger import executors, inheritance
        from apps.tenancy import members
        from apps.tenancy.definitions import dependants

        executor = partial(executors.Executor, working.pin_nothing, follows_published=True)
        for mode, made in {
            models.KIND: executor(retrieval.execute, retrieval.read_input),
            ingestion.MODE: executor(ingestion.execute, working.takes_no_input, ingestion.on_retry),
            indexes.MODE: executor(reindexing.execute, working.takes_no_input, reindexing.on_retry),
        }.items():
            executors.register(mode, made)
            # The base holds what has been done, so a retry takes nothing from the record.
            inheritance.rules[mode] = lambda *_: set()
        dependants.append(models.users_of)
        members.on_leaving.append(memory.forget)
