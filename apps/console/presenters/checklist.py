"""The "first steps" checklist of a workspace. Each step is checked by a cheap, bounded query."""

from dataclasses import dataclass

from django.db.models import Q
from django.urls import reverse

from apps.agents.models import Agent
from apps.approvals.models import Vote
from apps.audit.models import AuditEvent
from apps.console.models import ClosedChecklist
from apps.console.presenters import obstacles, remedies, samples
from apps.egress.policy import load_policy
from apps.knowledge.definitions import KNOWLEDGE_BASES
from apps.knowledge.models import Document
from apps.ledger.models import Run
from apps.llm.models import Model, Provider
from apps.policy.models import Budget, Rule
from apps.tenancy.actors import Actor
from apps.tenancy.models import Invitation, Membership
from apps.tenancy.roles import Action
from apps.tools.models import McpServer, Tool

_MAX_HOSTS_CHECKED = 20
_WHO = {
    Action.GOVERN: "an owner or admin",
    Action.MANAGE_MEMBERS: "an owner or admin",
    Action.BUILD: "a dev, admin or owner",
    Action.RUN: "a dev, admin or owner",
    Action.AUDIT: "an auditor, admin or owner",
}


@dataclass(frozen=True)
class Item:
    title: str
    hint: str
    is_done: bool
    url: str
    needs: Action

    @property
    def who(self) -> str:
        return _WHO[self.needs]


@dataclass(frozen=True)
class Checklist:
    actor: Actor
    items: list[Item]

    @property
    def done(self) -> int:
        return sum(item.is_done for item in self.items)

    @property
    def next(self) -> Item | None:
        """The first unfinished item that the actor is allowed to do."""
        return next((item for item, may in self.rows if may and not item.is_done), None)

    @property
    def rows(self) -> list[tuple[Item, bool]]:
        return [(item, self.actor.can(item.needs)) for item in self.items]


def checklist_for(actor: Actor) -> Checklist:
    # What came with the sample history is not the reader's work.
    since = samples.history_ended_at()
    own = Q(created_at__gt=since) if since else Q()
    published = Q(published__created_at__gt=since) if since else Q(published__isnull=False)
    providers = list(
        Provider.objects.filter(own).order_by("id").values_list("id", "base_url")[:_MAX_HOSTS_CHECKED]
    )
    servers = list(McpServer.objects.filter(own).order_by("id").values_list("id", "url")[:_MAX_HOSTS_CHECKED])
    has_model = Model.objects.filter(own, kind=Model.Kind.CHAT).exists()
    tools = list(Tool.objects.filter(own).order_by("id").values_list("http", flat=True)[:_MAX_HOSTS_CHECKED])
    urls = [*(url for _, url in (*providers, *servers) if url), *(http["url"] for http in tools if http)]
    base = KNOWLEDGE_BASES.visible(actor).order_by("id").values_list("name", flat=True).first()
    has_colleague = (
        Invitation.objects.exists() or Membership.of_people().exclude(id=actor.membership.id).exists()
    )
    items = [
        Item(
            "Connect a model",
            "Add a provider with its key, then one of its models.",
            has_model,
            _admin_url("llm_provider", [] if has_model else providers),
            Action.GOVERN,
        ),
        Item(
            "Add an MCP server",
            "Agents can call its tools. An HTTP tool counts too.",
            bool(servers or tools),
            _admin_url("tools_mcpserver", [] if tools else servers),
            Action.GOVERN,
        ),
        _hosts_item(actor, urls),
        Item(
            "Upload documents",
            "Agents search them, and cite them.",
            Document.objects.filter(own).exists(),
            reverse("console:knowledge_base", args=[base]) if base else reverse("console:new_knowledge_base"),
            Action.BUILD,
        ),
        Item(
            "Publish an agent",
            "Give it a model, tools and knowledge. It can use nothing else.",
            Agent.present().filter(published).exists(),
            reverse("console:agents" if Agent.present().exists() else "console:new_agent"),
            Action.BUILD,
        ),
        Item(
            "Set a rule",
            "Make a risky call wait for approval.",
            Rule.objects.filter(own).exists(),
            reverse("admin:policy_rule_add"),
            Action.GOVERN,
        ),
        Item(
            "Set a budget",
            "No call is sent that could exceed it.",
            Budget.objects.filter(own).exists(),
            reverse("admin:policy_budget_add"),
            Action.GOVERN,
        ),
        Item(
            "Invite a colleague",
            "An approval takes a second person.",
            has_colleague,
            reverse("admin:tenancy_invitation_add"),
            Action.MANAGE_MEMBERS,
        ),
        Item(
            "Chat, and see what it costs",
            "Each answer has its cost, and Home adds them up.",
            Run.objects.filter(own, subject__in=Agent.objects.values("id")).exists(),
            reverse("console:chats"),
            Action.RUN,
        ),
        Item(
            "Approve a call",
            "Have your colleague ask the agent for what your rule covers.",
            Vote.objects.filter(own, approves=True).exists(),
            reverse("console:approvals"),
            Action.GOVERN,
        ),
        Item(
            "Export the evidence",
            "Open a run that has ended, and choose Download evidence.",
            AuditEvent.objects.filter(action="evidence.exported").exists(),
            reverse("console:runs"),
            Action.AUDIT,
        ),
    ]
    return Checklist(actor, items)


def unless_closed(actor: Actor) -> Checklist | None:
    """Returns the checklist unless it is closed, and closes it once every item is done.

    It then stays closed, whatever is deleted later, and costs only one query.
    """
    if is_closed(actor):
        return None
    if (checklist := checklist_for(actor)).done < len(checklist.items):
        return checklist
    close(actor)
    return None


def is_closed(actor: Actor) -> bool:
    return ClosedChecklist.objects.filter(member=actor.membership).exists()


def close(actor: Actor) -> None:
    ClosedChecklist.objects.get_or_create(member=actor.membership)


def reopen(actor: Actor) -> None:
    ClosedChecklist.objects.filter(member=actor.membership).delete()


def _hosts_item(actor: Actor, urls: list[str]) -> Item:
    policy = load_policy(actor.workspace)
    causes = [cause for url in urls for cause in obstacles.for_url(url, policy)]
    fixes = remedies.for_cause(actor, causes[0]) if causes else []
    return Item(
        "Allow their hosts",
        f"{causes[0]['host']} is not allowed yet." if causes else "Only listed hosts can be reached.",
        bool(urls) and not causes,
        fixes[0].url if fixes else reverse("admin:egress_workspacelists_changelist"),
        Action.GOVERN,
    )


def _admin_url(section: str, rows: list[tuple[str, str]]) -> str:
    """Returns the admin URL of the first half-configured row, or of the add form if there is none."""
    return reverse(f"admin:{section}_change", args=[rows[0][0]]) if rows else reverse(f"admin:{section}_add")
