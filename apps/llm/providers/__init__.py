"""The kinds of provider. Each is one module here, with one class that holds all that is particular to it.

To add a kind, add its module, and run `soit manage makemigrations`.
"""

import importlib
import pkgutil

from apps.llm.providers.base import KINDS, ProviderKind

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["KINDS", "ProviderKind", "kinds"]


def kinds() -> list[type[ProviderKind]]:
    """In the order in which a form offers them."""
    return sorted(KINDS.values(), key=lambda kind: (kind.position, kind.name))
