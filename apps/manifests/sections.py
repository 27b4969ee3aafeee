"""The sections of a manifest, and the order in which they are applied."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from apps.agents.definitions import AGENTS
from apps.core.drf.serializers import Strict
from apps.egress import services as egress
from apps.evals import review_policy
from apps.evals.definitions import SUITES
from apps.knowledge.definitions import KNOWLEDGE_BASES
from apps.llm.definitions import MODELS, PROVIDERS
from apps.notifications.webhooks import WEBHOOKS
from apps.observe.retention import periods
from apps.policy import safety
from apps.policy.definitions import BUDGETS, LIMITS, RULES
from apps.schedules.definitions import SCHEDULES, TRIGGERS
from apps.tenancy import sign_in_policy
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change, Section
from apps.tenancy.groups import GROUPS
from apps.tenancy.service_accounts import SERVICE_ACCOUNTS
from apps.tools.definitions import TOOLS
from apps.tools.mcp.definitions import MCP_SERVERS
from apps.tools.plugins.installer import PLUGINS
from apps.tools.skills.definitions import SKILLS
from apps.workflows.definitions import WORKFLOWS

FORMAT = 1
#: The one list whose entries have no names.
GRANTS = "grants"


@dataclass(frozen=True)
class Single:
    """A section that is one object, and not a list."""

    key: str
    describe: Callable[[], dict[str, Any]]
    would_change: Callable[[Any], bool]
    replace: Callable[[Actor, Any], Change]
    serializer: type[Strict]


SINGLES = [
    Single(
        "egress", egress.present_lists, egress.would_change, egress.replace_lists, egress.EgressSerializer
    ),
    Single(
        "safety",
        safety.present_settings,
        safety.would_change,
        safety.replace_settings,
        safety.SafetySerializer,
    ),
    Single(
        "sign_in_policy",
        sign_in_policy.present,
        sign_in_policy.would_change,
        sign_in_policy.replace,
        sign_in_policy.SignInPolicySerializer,
    ),
    Single("retention", periods.current, periods.would_change, periods.replace, periods.RetentionSerializer),
    Single(
        "release_policy",
        review_policy.present,
        review_policy.would_change,
        review_policy.replace,
        review_policy.ReleasePolicySerializer,
    ),
]

#: In the order in which they are applied: a section may refer to those before it.
SECTIONS: list[Section[Any]] = [
    GROUPS,
    SERVICE_ACCOUNTS,
    PROVIDERS,
    MODELS,
    PLUGINS,
    TOOLS,
    MCP_SERVERS,
    SKILLS,
    KNOWLEDGE_BASES,
    # Before agents and workflows, which must pass the suites as this same manifest defines them.
    SUITES,
    AGENTS,
    WORKFLOWS,
    SCHEDULES,
    TRIGGERS,
    RULES,
    LIMITS,
    BUDGETS,
    WEBHOOKS,
]
#: Applied after grants, because the principal that they run as may need a grant from the same manifest.
AFTER_GRANTS = (SCHEDULES, TRIGGERS)
