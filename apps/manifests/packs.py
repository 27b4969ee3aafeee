"""Starter packs: manifests of rules that come with SOIT, and are installed to observe."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from apps.core.bounded import work
from apps.core.data import yaml_files
from apps.core.errors import not_found
from apps.manifests import apply
from apps.manifests.sections import FORMAT
from apps.policy.models import Rule
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

_FOLDER = Path(__file__).with_name("starter_packs")


@dataclass(frozen=True)
class Pack:
    name: str
    #: These three are the paragraphs of the comment that the manifest starts with.
    title: str
    purpose: str
    misses: str
    manifest: str

    @property
    def rules(self) -> list[dict[str, Any]]:
        return list(yaml_files.read(self.manifest.encode())["rules"])

    @property
    def missing(self) -> list[dict[str, Any]]:
        """Its rules that the workspace does not have."""
        present = set(Rule.objects.values_list("name", flat=True))
        return [rule for rule in self.rules if rule["name"] not in present]

    @property
    def is_installed(self) -> bool:
        return not self.missing


@cache
def every_pack() -> list[Pack]:
    packs = []
    for file in sorted(_FOLDER.glob("*.yaml")):
        manifest = file.read_text()
        paragraphs = manifest.partition("\nsoit:")[0].split("\n#\n")
        title, purpose, misses = (" ".join(one.replace("#", "").split()) for one in paragraphs)
        packs.append(Pack(file.stem, title, purpose, misses, manifest))
    return packs


def find(name: str) -> Pack:
    if (pack := next((one for one in every_pack() if one.name == name), None)) is None:
        raise not_found("pack", name)
    return pack


@work.atomic
def install(actor: Actor, pack: Pack) -> apply.Report:
    """Adds the pack's missing rules. One that an owner has since changed or enforced stays as it is."""
    actor.require(Action.GOVERN)
    actor.workspace.lock()
    return apply.apply(actor, {"soit": FORMAT, "rules": pack.missing})


def worth_telling(report: apply.Report) -> list[str]:
    """A pack names tools that a workspace may not have, and that is no mistake."""
    texts = (warning.partition(": ")[2] for warning in report.warnings)
    return list(
        dict.fromkeys(text for text in texts if not text.startswith(("No tool matches", "Nothing that")))
    )
