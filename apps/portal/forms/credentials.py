"""Lets the form of a provider or a server store its credential too."""

from collections.abc import Iterable

from django import forms

from apps.core.errors import Invalid
from apps.egress.urls import destination_of
from apps.egress.verdicts import EgressDenied
from apps.secrets import services
from apps.secrets.models import Secret
from apps.tenancy.actors import Actor


def new_secret_field(label: str) -> forms.CharField:
    return forms.CharField(
        label=label,
        required=False,
        min_length=4,
        max_length=16384,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="It is stored as a new secret, goes only to this URL's host, and is never shown again.",
    )


def store_secret(actor: Actor, name: str, value: str, urls: Iterable[str], url_field: str) -> str:
    """Stores `value` as a new secret bound to the URLs' hosts, and returns the secret's name.

    An existing secret is never replaced, since other definitions may use it.
    """
    try:
        hosts = list(dict.fromkeys(str(destination_of(url)) for url in urls))
    except EgressDenied:
        raise Invalid({url_field: "Give a URL that begins with https:// or http://."}) from None
    stem = f"{name[:52]}-key"
    taken = set(Secret.objects.filter(name__startswith=stem).values_list("name", flat=True))
    free = next(one for one in (stem, *(f"{stem}-{n}" for n in range(2, len(taken) + 2))) if one not in taken)
    return services.create_secret(actor, {"name": free, "value": value, "hosts": hosts}).name
