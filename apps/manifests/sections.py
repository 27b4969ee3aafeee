"""The sections of a manifest, and the order in which they are applied."""

from typing import Any, NamedTuple

from apps.agents.definitions import AGENTS
from apps.egress.services import EGRESS, TENANT_EGRESS
from apps.evals.definitions import SUITES
from apps.evals.review_policy import RELEASE_POLICY
from apps.knowledge.definitions import KNOWLEDGE_BASES
from apps.llm.definitions import MODELS
from apps.llm.provider_definitions import PROVIDERS
from apps.manifests.workspaces import WORKSPACES
from apps.notifications.webhooks import WEBHOOKS
from apps.observe.retention.periods import RETENTION, TENANT_RETENTION
from apps.oversight.siem.streams import SIEM_STREAMS
from apps.policy.budget_definitions import BUDGETS
from apps.policy.definitions import LIMITS, RULES
from apps.policy.safety import SAFETY
from apps.schedules.definitions import SCHEDULES, TRIGGERS
from apps.tenancy.definitions import Section, Setting
from apps.tenancy.groups import GROUPS
from apps.tenancy.models import Workspace
from apps.tenancy.service_accounts import SERVICE_ACCOUNTS
from apps.tenancy.sign_in_policy import SIGN_IN_POLICY
from apps.tenancy.tenant_access import TENANT_ACCESS
from apps.tools.client.definitions import CLIENT_TOOLS
from apps.tools.definitions import TOOLS
from apps.tools.mcp.definitions import MCP_SERVERS
from apps.tools.plugins.installer import PLUGINS
from apps.tools.skills.definitions import SKILLS
from apps.workflows.definitions import WORKFLOWS

FORMAT = 1
#: The one list whose entries have no names.
GRANTS = "grants"


#: The sections that are one object, and not a list.
SETTINGS: list[Setting] = [EGRESS, SAFETY, SIGN_IN_POLICY, RETENTION, RELEASE_POLICY, TENANT_ACCESS]

#: In the order in which they are applied: a section may refer to those before it.
SECTIONS: list[Section[Any]] = [
    SERVICE_ACCOUNTS,
    GROUPS,
    PROVIDERS,
    MODELS,
    PLUGINS,
    TOOLS,
    MCP_SERVERS,
    CLIENT_TOOLS,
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
    SIEM_STREAMS,
]
#: Applied after grants, because the principal that they run as may need a grant from the same manifest.
AFTER_GRANTS = (SCHEDULES, TRIGGERS)
#: Applied before the settings, because the sign-in policy may put people in a group of the same manifest.
BEFORE_SETTINGS = (SERVICE_ACCOUNTS, GROUPS)


class Outline(NamedTuple):
    """What one kind of manifest may have."""

    settings: list[Setting]
    sections: list[Section[Any]]
    #: The key of the one list that is no `Section`.
    other: str

    @property
    def keys(self) -> list[str]:
        return [*(one.key for one in self.settings), *(one.key for one in self.sections), self.other]


OF_A_WORKSPACE = Outline(SETTINGS, SECTIONS, GRANTS)
OF_A_TENANT = Outline(
    [TENANT_EGRESS, SAFETY, SIGN_IN_POLICY, TENANT_RETENTION],
    [SERVICE_ACCOUNTS, PROVIDERS, MODELS, RULES, LIMITS, BUDGETS, WEBHOOKS, SIEM_STREAMS],
    WORKSPACES,
)


def outline_for(workspace: Workspace) -> Outline:
    return OF_A_TENANT if workspace.is_management else OF_A_WORKSPACE
