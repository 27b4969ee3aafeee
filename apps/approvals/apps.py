from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "apps.approvals"

    def ready(self) -> None:
        from apps.approvals import requests
        from apps.ledger import entries

        entries.when_abandoned.append(requests.withdraw)
