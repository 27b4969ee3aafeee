"""Everything under /api/v1."""

from typing import Any

from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.routers import SimpleRouter

from apps.api.views import (
    accounts,
    agents,
    approvals,
    audit,
    egress,
    knowledge,
    manifests,
    notifications,
    outbox,
    policy,
    schedules,
    secrets,
    tools,
    workflows,
)
from apps.api.views import providers as llm
from apps.api.views import responses as gateway
from apps.api.views import run_control as ledger
from apps.api.views import runs as observe
from apps.api.views import schemas as ops
from apps.api.views import suites as evals
from apps.api.views import workspaces as tenancy

router = SimpleRouter(trailing_slash=False)
viewsets: dict[str, Any] = {
    "tenants": tenancy.TenantViewSet,
    "workspaces": tenancy.WorkspaceViewSet,
    "members": tenancy.MemberViewSet,
    "groups": tenancy.GroupViewSet,
    "grants": ledger.GrantViewSet,
    "access": ledger.AccessViewSet,
    "service-accounts": tenancy.ServiceAccountViewSet,
    "sessions": accounts.SessionViewSet,
    "accounts": accounts.AccountViewSet,
    "password-reset": accounts.ResetViewSet,
    "me/sessions": accounts.OwnSessionViewSet,
    "me/sign-ins": accounts.HistoryViewSet,
    "me/mfa": accounts.FactorViewSet,
    "me/verification": accounts.VerificationViewSet,
    "invitations": tenancy.InvitationViewSet,
    "api-keys": tenancy.ApiKeyViewSet,
    "secrets": secrets.SecretViewSet,
    "providers": llm.ProviderViewSet,
    "models": llm.ModelViewSet,
    "tools": tools.ToolViewSet,
    "mcp-servers": tools.McpServerViewSet,
    "skills": tools.SkillViewSet,
    "plugins": tools.PluginViewSet,
    "connections": tools.ConnectionViewSet,
    "knowledge-bases": knowledge.KnowledgeBaseViewSet,
    "knowledge-bases/(?P<name>[^/]+)/documents": knowledge.DocumentViewSet,
    "me/notes": knowledge.NoteViewSet,
    "agents": agents.AgentViewSet,
    "workflows": workflows.WorkflowViewSet,
    "suites": evals.SuiteViewSet,
    "reports": evals.ReportViewSet,
    "releases": evals.ReleaseViewSet,
    "schedules": schedules.ScheduleViewSet,
    "triggers": schedules.TriggerViewSet,
    "rules": policy.RuleViewSet,
    "limits": policy.LimitViewSet,
    "budgets": policy.BudgetViewSet,
    "holds": policy.HoldViewSet,
    "host-requests": policy.HostRequestViewSet,
    "policy/revisions": policy.RevisionViewSet,
    "approvals": approvals.ApprovalViewSet,
    "webhooks": notifications.WebhookViewSet,
    "runs": observe.RunViewSet,
    "conversations": observe.ConversationViewSet,
    "erasures": observe.ErasureViewSet,
    "tool-calls": ledger.ToolCallViewSet,
    "deliveries": outbox.DeliveryViewSet,
    "audit-events": audit.AuditEventViewSet,
}
for prefix, viewset in viewsets.items():
    router.register(prefix, viewset, basename=prefix)
router.register("runs", ledger.RunControlViewSet, basename="run-control")

urlpatterns = [
    path("openapi.json", SpectacularJSONAPIView.as_view()),
    path("login", accounts.LoginView.as_view()),
    path("login/mfa", accounts.AnswerView.as_view()),
    path("refresh", accounts.RefreshView.as_view()),
    path("logout", accounts.LogoutView.as_view()),
    path("me", tenancy.MeView.as_view()),
    path("me/password", accounts.PasswordView.as_view()),
    path("me/mfa", accounts.FactorView.as_view()),
    path("me/closure", accounts.ClosureView.as_view()),
    path("me/leave", tenancy.LeaveView.as_view()),
    path("sign-in-policy", tenancy.SignInPolicyView.as_view()),
    path("invitations/accept", tenancy.AcceptInvitationView.as_view()),
    path("egress", egress.EgressView.as_view()),
    path("tenants/<str:name>/egress", egress.TenantEgressView.as_view()),
    path("tenants/<str:name>/limits", policy.TenantLimitsView.as_view()),
    path("safety", policy.SafetyView.as_view()),
    path("policy/backtest", policy.BacktestView.as_view()),
    path("me/notifications", notifications.PreferenceView.as_view()),
    path("functions", tools.FunctionsView.as_view()),
    path("imports/openapi", tools.OpenApiImportView.as_view()),
    path("imports/skill", tools.SkillUploadView.as_view()),
    path("observe/costs", observe.CostsView.as_view()),
    path("observe/figures", observe.FiguresView.as_view()),
    path("exports/evidence", observe.BundleView.as_view()),
    path("exports/<str:name>", observe.ExportView.as_view()),
    path("audit/checkpoint", observe.CheckpointView.as_view()),
    path("audit/key", observe.KeyView.as_view()),
    path("release-policy", evals.ReleasePolicyView.as_view()),
    path("retention", observe.RetentionView.as_view()),
    path("schemas", ops.SchemasView.as_view()),
    path("schemas/<str:name>", ops.SchemaView.as_view()),
    path("responses", gateway.ResponsesView.as_view()),
    path("hooks/<str:id>", schedules.HookView.as_view()),
    path("apply", manifests.ApplyView.as_view()),
    path("export", manifests.ExportView.as_view()),
    path("observe/runs/<str:id>/replay", observe.RecordView.as_view()),
    *router.urls,
]
