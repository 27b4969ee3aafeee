from django.apps import AppConfig


class HistoryConfig(AppConfig):
    name = "apps.history"

    def ready(self) -> None:
        from apps.history.ledger_past import LedgerPast
        from apps.policy import past

        past.readers.append(LedgerPast)
