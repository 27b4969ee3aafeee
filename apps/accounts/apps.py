from django.apps import AppConfig


class AccountsConfig(AppConfig):
    name = "apps.accounts"

    def ready(self) -> None:
        from apps.accounts import links, models, services
        from apps.outbox import consumers

        models.on_password_set_by_operator.append(services.set_by_operator)
        consumers.register(links.CONSUMER, consumers.Consumer(links.send, types=()))
