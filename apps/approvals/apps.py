from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "apps.approvals"

    def ready(self) -> None:
        from apps.approvals import requests
        from apps.ledger.journal import call_recorder

        call_recorder.when_abandoned.append(requests.withdraw)
