from typing import Any

from django.urls import URLPattern, path

from apps.agents.definitions import AGENTS
from apps.console.views import (
    agents,
    approvals,
    chat,
    connect,
    conversations,
    doubts,
    find,
    first_steps,
    home,
    hosts,
    knowledge,
    memory,
    questions,
    releases,
    run_control,
    run_list,
    runs,
    schedules,
    suites,
    tools,
    versions,
    workflows,
)
from apps.console.views.accounts import connections, profile, slack
from apps.knowledge.definitions import KNOWLEDGE_BASES
from apps.ledger.subjects.versioned_section import VersionedSection
from apps.workflows.definitions import WORKFLOWS

app_name = "console"


def _version_pages(section: VersionedSection[Any]) -> list[URLPattern]:
    root, kind, given = f"{section.key}/<name>", section.kind, {"section": section}
    return [
        path(f"{root}/delete/", versions.delete, given, name=f"delete_{kind}"),
        path(f"{root}/versions/", versions.index, given, name=f"{kind}_versions"),
        path(f"{root}/rollback/", versions.restore, given, name=f"roll_back_{kind}"),
    ]


urlpatterns = [
    path("", home.index, name="home"),
    path("find/", find.index, name="find"),
    path("first-steps/", first_steps.index, name="first_steps"),
    path("agents/", agents.index, name="agents"),
    path("new-agent/", agents.edit, name="new_agent"),
    path("agents/<name>/", agents.edit, name="agent"),
    *_version_pages(AGENTS),
    path("workflows/", workflows.index, name="workflows"),
    path("new-workflow/", workflows.edit, name="new_workflow"),
    path("workflows/<name>/", workflows.edit, name="workflow"),
    path("workflows/<name>/run/", workflows.start, name="start_workflow"),
    path("workflows/<name>/test/", workflows.test, name="test_workflow"),
    path("runs/<run_id>/graph/", workflows.run_graph, name="run_graph"),
    *_version_pages(WORKFLOWS),
    path("knowledge/", knowledge.index, name="knowledge_bases"),
    path("new-knowledge-base/", knowledge.edit, name="new_knowledge_base"),
    path("knowledge/<name>/", knowledge.detail, name="knowledge_base"),
    path("knowledge/<name>/settings/", knowledge.edit, name="knowledge_settings"),
    path(
        "knowledge/<name>/delete/",
        versions.delete,
        {"section": KNOWLEDGE_BASES},
        name="delete_knowledge_base",
    ),
    path("knowledge/<name>/documents/<document_id>/", knowledge.document, name="knowledge_document"),
    path("suites/", suites.index, name="suites"),
    path("new-suite/", suites.edit, name="new_suite"),
    path("suites/<name>/", suites.detail, name="suite"),
    path("suites/<name>/settings/", suites.edit, name="suite_settings"),
    path("suites/<name>/delete/", suites.delete, name="delete_suite"),
    path("suites/<name>/case/", suites.case, name="suite_case"),
    path("suites/<name>/import/", suites.import_cases, name="import_suite_cases"),
    path("runs/<run_id>/keep/", suites.keep_run, name="keep_run_in_suite"),
    path("reports/<report_id>/", suites.report, name="report"),
    path("releases/", releases.index, name="releases"),
    path("releases/<release_id>/", releases.detail, name="release"),
    path("memory/", memory.index, name="memory"),
    path("schedules/", schedules.index, name="schedules"),
    path("schedule-preview/", schedules.preview, name="schedule_preview"),
    path("new-schedule/", schedules.edit, {"kind": "schedule"}, name="new_schedule"),
    path("schedules/<name>/", schedules.edit, {"kind": "schedule"}, name="schedule"),
    path("new-trigger/", schedules.edit, {"kind": "trigger"}, name="new_trigger"),
    path("triggers/<name>/", schedules.edit, {"kind": "trigger"}, name="trigger"),
    path("chat/", chat.index, name="chats"),
    path("chat/<name>/", chat.conversation, name="chat"),
    path("runs/", run_list.index, name="runs"),
    path("runs/<run_id>/", runs.detail, name="run"),
    path("runs/<run_id>/exchange/", chat.exchange, name="exchange"),
    path("runs/<run_id>/steer/", run_control.steer, name="steer_run"),
    path("runs/<run_id>/feedback/", runs.rate, name="rate_run"),
    path("runs/<run_id>/replay/", run_control.replay, name="replay_run"),
    path("runs/<run_id>/compare/", run_control.compare, name="compare_runs"),
    path("runs/<run_id>/steps/<step_id>/ask/", hosts.ask, name="ask_for_host"),
    path("runs/<run_id>/answer/", questions.answer, name="answer_run"),
    path("conversations/", conversations.index, name="conversations"),
    path("conversations/<thread_id>/", conversations.detail, name="conversation"),
    path("connect/", connect.index, name="connect"),
    path("tools/", tools.index, name="tools"),
    path("tools/<tool_id>/", tools.detail, name="tool"),
    path("connections/", connections.index, name="connections"),
    path("approvals/", approvals.index, name="approvals"),
    path("approvals/<approval_id>/", approvals.detail, name="approval"),
    path("notifications/", profile.notifications, name="notifications"),
    path("slack/link/<token>/", slack.link, name="link_slack"),
    path("slack/links/<link_id>/unlink/", slack.unlink, name="unlink_slack"),
    path("in-doubt/", doubts.index, name="doubts"),
    path("in-doubt/<call_id>/", doubts.detail, name="doubt"),
    path("api-keys/", profile.api_keys, name="api_keys"),
    path("api-keys/<key_id>/revoke/", profile.revoke_key, name="revoke_key"),
    path("api-keys/<key_id>/rotate/", profile.rotate_key, name="rotate_key"),
    path("workspaces/", profile.workspaces, name="workspaces"),
    path("workspaces/switch/", profile.switch, name="switch"),
    path("workspaces/leave/", profile.leave, name="leave"),
    path("password/", profile.password, name="password"),
]
