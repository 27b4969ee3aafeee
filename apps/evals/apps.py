from django.apps import AppConfig


class EvalsConfig(AppConfig):
    name = "apps.evals"

    def ready(self) -> None:
        from apps.core.http.request_context import Source
        from apps.evals import authors, erasure, gate, judge, models, scheduler
        from apps.ledger import copies
        from apps.ledger.journal import executors
        from apps.ledger.subjects import publication
        from apps.tenancy import workspace_changes
        from apps.tenancy.definitions import dependants

        executors.register(judge.MODE, judge.EXECUTOR)
        executors.watchers[Source.SUITE] = scheduler.after_run
        publication.gates.append(publication.ReleaseGate(gate.submit, gate.withdraw, authors.record))
        dependants.append(models.users_of)
        copies.registered.append(erasure.COPIES)
        # Before the runs are canceled, since a report is locked before its runs.
        workspace_changes.on_archived.insert(0, gate.stop_for_archiving)
