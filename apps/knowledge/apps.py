from django.apps import AppConfig


class KnowledgeConfig(AppConfig):
    name = "apps.knowledge"

    def ready(self) -> None:
        from apps.knowledge import indexes, ingestion, memory, models, reindexing, retrieval, working
        from apps.ledger import executors, inheritance
        from apps.tenancy import members
        from apps.tenancy.definitions import dependants

        searches = executors.Executor(working.pin_nothing, retrieval.execute, retrieval.read_input)
        executors.register(models.KIND, searches)
        for mode, execute, on_retry in [
            (ingestion.MODE, ingestion.execute, ingestion.on_retry),
            (indexes.MODE, reindexing.execute, reindexing.on_retry),
        ]:
            executors.register(
                mode, executors.Executor(working.pin_nothing, execute, working.takes_no_input, on_retry)
            )
            # The base holds what these have done, so a retry takes nothing from the record.
            inheritance.rules[mode] = lambda *_: set()
        dependants.append(models.users_of)
        members.on_leaving.append(memory.forget)
