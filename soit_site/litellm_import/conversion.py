"""Converts a whole configuration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from soit_site.litellm_import import advice, deployments, limits, routing
from soit_site.litellm_import.files import Configuration
from soit_site.litellm_import.manifest import Manifest, NamedSecret
from soit_site.litellm_import.models import Models
from soit_site.litellm_import.values import Values


@dataclass(frozen=True)
class Conversion:
    manifest: dict[str, Any]
    secrets: list[NamedSecret]
    #: Each of these three has pairs of a place and a sentence about it.
    missing: list[tuple[str, str]]
    not_carried: list[tuple[str, str]]
    notes: list[tuple[str, str]]
    variables_read: list[str]


def convert(configuration: Configuration, environment: Mapping[str, str]) -> Conversion:
    values = Values(configuration, environment)
    router, general = configuration.section("router_settings"), configuration.section("litellm_settings")
    models = Models(values, deployments.read_all(configuration, values), router)
    routing.add_aliases(values, models, router["model_group_alias"])
    routing.add_aliases(values, models, general["model_alias_map"])
    routing.add_fallbacks(values, models, router=router, general=general)
    carried = list(models.by_group.values())
    manifest = Manifest(carried)
    policy = {
        "limits": limits.limits(values, configuration, carried),
        "budgets": limits.budgets(values, general),
    }
    settings = [(one, one in file.fields.values()) for file in configuration.files for one in file.walk()]
    return Conversion(
        manifest={**manifest.sections, **{name: section for name, section in policy.items() if section}},
        secrets=list(manifest.secrets.values()),
        missing=manifest.missing,
        not_carried=[
            (one.path, advice.reason_for(one, is_top)) for one, is_top in settings if one.is_left_out
        ],
        notes=[(one.path, note) for one, _ in settings if not one.refusal for note in one.notes],
        variables_read=sorted(values.variables_read),
    )
