"""Sends one message through the operator's mail server, on behalf of an outbox consumer."""

from smtplib import SMTPException
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend

from apps.core import loop
from apps.outbox.consumers import DeliveryFailed

TIMEOUT_SECONDS = 20


def send_mail(to: str, subject: str, body: str, message_id: str) -> None:
    if settings.SOIT_MAIL is None:
        raise DeliveryFailed("The clock has no SOIT_EMAIL_URL. The operator can give it the same settings.")
    host = urlsplit(settings.SOIT_PUBLIC_URL).hostname
    loop.release_connection()
    mail = EmailMessage(
        " ".join(subject.split()),
        body,
        settings.SOIT_MAIL["sender"] or f"soit@{host}",
        [to],
        headers={"Message-ID": f"<{message_id}@{host}>", "Auto-Submitted": "auto-generated"},
        connection=EmailBackend(**settings.SOIT_MAIL["server"], timeout=TIMEOUT_SECONDS),
    )
    try:
        mail.send()
    except (SMTPException, OSError) as error:
        raise DeliveryFailed(f"The mail server did not take it: {type(error).__name__}.") from error
