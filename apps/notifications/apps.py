from django.apps import AppConfig


class NotificationsConfig(AppConfig):
    name = "apps.notifications"

    def ready(self) -> None:
        from apps.notifications import mail, messages, models, webhooks
        from apps.notifications.slack import links
        from apps.outbox import consumers
        from apps.tenancy import keys
        from apps.tenancy.definitions import dependants

        types = list(messages.TOPIC_OF)
        consumers.register("mail", consumers.Consumer(mail.send, types, addressees=mail.recipients))
        consumers.register(
            "webhooks", consumers.Consumer(webhooks.send, types, addressees=webhooks.subscribers)
        )
        dependants.append(models.users_of)
        keys.ended_with_keys.append(links.end_links_of)
