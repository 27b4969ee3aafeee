from django.urls import path
from django.views.generic import RedirectView

from apps.console.views import (
    account,
    agents,
    approvals,
    chat,
    connections,
    doubts,
    hosts,
    questions,
    runs,
    steering,
    tools,
    versions,
)

app_name = "console"

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="console:agents")),
    path("agents/", agents.index, name="agents"),
    path("new-agent/", agents.edit, name="new_agent"),
    path("agents/<name>/", agents.edit, name="agent"),
    path("agents/<name>/delete/", agents.delete, name="delete_agent"),
    path("agents/<name>/versions/", versions.index, name="agent_versions"),
    path("agents/<name>/rollback/", versions.restore, name="roll_back_agent"),
    path("chat/", chat.index, name="chats"),
    path("chat/<name>/", chat.conversation, name="chat"),
    path("runs/", runs.index, name="runs"),
    path("runs/<run_id>/", runs.detail, name="run"),
    path("runs/<run_id>/exchange/", chat.exchange, name="exchange"),
    path("runs/<run_id>/steer/", steering.steer, name="steer_run"),
    path("runs/<run_id>/replay/", steering.replay, name="replay_run"),
    path("runs/<run_id>/compare/", steering.compare, name="compare_runs"),
    path("runs/<run_id>/steps/<step_id>/ask/", hosts.ask, name="ask_for_host"),
    path("runs/<run_id>/answer/", questions.answer, name="answer_run"),
    path("tools/", tools.index, name="tools"),
    path("tools/<tool_id>/", tools.detail, name="tool"),
    path("connections/", connections.index, name="connections"),
    path("approvals/", approvals.index, name="approvals"),
    path("approvals/<approval_id>/", approvals.detail, name="approval"),
    path("notifications/", account.notifications, name="notifications"),
    path("in-doubt/", doubts.index, name="doubts"),
    path("in-doubt/<call_id>/", doubts.detail, name="doubt"),
    path("api-keys/", account.api_keys, name="api_keys"),
    path("api-keys/<key_id>/revoke/", account.revoke_key, name="revoke_key"),
    path("api-keys/<key_id>/rotate/", account.rotate_key, name="rotate_key"),
    path("workspaces/", account.workspaces, name="workspaces"),
    path("workspaces/switch/", account.switch, name="switch"),
    path("workspaces/leave/", account.leave, name="leave"),
    path("password/", account.password, name="password"),
]
