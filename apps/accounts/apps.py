from django.apps import AppConfig


class AccountsConfig(AppConfig):
    name = "apps.accounts"

    def ready(self) -> None:
        from apps.accounts import links
        from apps.outbox import consumers

        consumers.register(links.CONSUMER, consumers.Consumer(links.send, types=()))
