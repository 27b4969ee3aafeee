from django.apps import AppConfig


class LedgerConfig(AppConfig):
    name = "apps.ledger"

    def ready(self) -> None:
        from apps.audit import search
        from apps.ledger.access import audited_refusals, grants
        from apps.ledger.actions import control
        from apps.ledger.subjects import versioned_section
        from apps.tenancy import members, workspace_changes

        search.word_matchers.append(audited_refusals.refused_by)
        members.on_leaving.append(grants.forget)
        versioned_section.on_deleted.append(control.cancel_runs_of)
        workspace_changes.on_archived.append(control.cancel_all)
