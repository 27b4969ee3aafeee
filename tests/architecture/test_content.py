"""Every column that can hold text is encrypted, or is declared here to hold no content.

Content is what users, models and tools said. To add a column that may hold some, use a field of
`apps.core.crypto.fields`. If it belongs to a run, erase it in `apps.observe.retention`.
"""

from django.apps import apps
from django.db import models

from apps.core.crypto.fields import Encrypted, encrypted_fields
from apps.observe.seal.shapes import KINDS, PARTS

#: By model: the columns that hold ids, digests, codes, members' addresses, counts, or the configuration that
#: builders write.
NOT_CONTENT = {
    "audit.AuditEvent": """workspace_id actor_id actor api_key_id action object_id run_id request_id address
        user_agent""",
    "audit.ContentRead": "workspace_id event_id run_id actor_id api_key_id via",
    "outbox.Delivery": "workspace_id event_id type run_id consumer addressee",
    "accounts.User": "password",
    "accounts.SignIn": """end_reason last_refresh_id address user_agent parent_id client_id app member_id
        workspace_id mcp_server""",
    "accounts.AccessToken": "token_hash",
    "authserver.Client": "name redirect_uris secret_hash",
    "authserver.AuthorizationCode": """code_hash client_id member_id mcp_server redirect_uri challenge
        traded_for""",
    "authserver.DeviceRequest": "device_code_hash user_code_hash address",
    "accounts.RefreshToken": "token_hash",
    "accounts.Submission": "workspace_id",
    "accounts.Ticket": "token_hash method",
    "accounts.SecondFactor": "sign_in_id recovery_hashes",
    "accounts.SsoIdentity": "issuer subject groups",
    "accounts.Strike": "key",
    "tenancy.Tenant": "name sso_groups",
    "tenancy.Workspace": "name display_name name_history sign_in_policy",
    "tenancy.Membership": "cost_center sso_group admitted_by_key",
    "tenancy.ServiceAccount": "name description cost_center",
    "tenancy.Group": "name description members mapped_members also_by_hand service_principals",
    "tenancy.ScimToken": "name token_hash hint",
    "tenancy.DirectoryUser": "user_name name_key email all_emails external_id attributes left_groups",
    "tenancy.DirectoryGroup": "display_name name_key external_id former_names",
    "tenancy.Invitation": "token_hash mailed_hash",
    "tenancy.ApiKey": """name line key_hash hint scopes allowed_models allowed_tools last_used_from maker_id
        cost_center""",
    "secrets.Secret": "name hosts former_hosts",
    "egress.WorkspaceLists": "allow allow_private block",
    "ledger.CallGrant": "target target_id",
    "ledger.Subject": "name kind",
    "ledger.SubjectVersion": "spec digest published_by",
    "ledger.Thread": "principal_id",
    "ledger.Run": """request_hash input_digest output_digest error_code mode name from_step diverged_at
        lineage tenant_id principal_id principal api_key_id key_line trace_id parent_span_id request_id door
        pinned_digest halt root_thread_id conversation_budget cost_center groups tags""",
    "ledger.Handover": "answer_run_id claim",
    "ledger.Observation": "rule outcome",
    "ledger.Report": "digest status request_run_id",
    "ledger.DeliveredAnswer": "digest",
    "ledger.Step": "request_hash input_digest output_digest error_code key refused_at reservation findings",
    "ledger.RunEvent": "type",
    "ledger.Feedback": "author_id author",
    "ledger.ToolCall": "request_hash",
    "ledger.Resolution": "digest resolved_by",
    "ledger.LateAnswer": "digest ending",
    "ledger.Question": "digest answer_digest answered_by",
    "ledger.OpenCall": "principal_id target request_digest",
    "ledger.RequestInFlight": "process principal_id target request_digest",
    "ledger.Artifact": "name content_type sha256 path",
    "ledger.Content": "digest",
    "ledger.CostEntry": "source source_kind billing_basis currency quantities price",
    "ledger.Spend": "end_user_digest key principal_id key_line lineage target cost_center groups tags",
    "ledger.TreeSpend": "key lineage",
    "ledger.ConversationSpend": "key key_line lineage",
    "ledger.Part": "first_run_id",
    "policy.Counter": "meter share",
    "policy.Rule": "name tools model_patterns description when approvers notify_arguments",
    "policy.FailingDeployment": "key ref name reason",
    "policy.Limit": "api_key name tools model_patterns",
    "policy.Budget": """name amount per agent workflow group member service_account api_key cost_center tag
        end_user model_patterns""",
    "policy.Alert": "span",
    "policy.Hold": "target placed_by restore",
    "policy.Safety": "settings",
    "policy.Revision": "document author",
    "policy.HostRequest": "asked_by decided_by",
    "approvals.Approval": "target digest arguments_hash definition_digest requirements",
    "approvals.Vote": "user_id email rules",
    "llm.Provider": "offered_to region project auth headers name base_url api_version",
    "llm.Model": "offered_to deployments name model base_model price fallbacks aliases provider_tools",
    "tools.Authority": "key metadata",
    "tools.Connection": "scopes wanted_scopes secret_records",
    "tools.Authorization": "state_hash scopes",
    "tools.Plugin": "name version description",
    "tools.PluginVersion": "version replaced digest signed_by uploaded_by",
    "tools.McpServer": "name description url auth tool_settings protocol offered unusable",
    "tools.Tool": "name function description input_schema http auth price pin",
    "tools.ClientTool": "name",
    "tools.Skill": "name description instructions files",
    "knowledge.KnowledgeBase": "description language embedding_model rerank_model filter_by",
    "knowledge.Document": "name folder",
    "knowledge.Edition": "url content_type sha256 format next_readers",
    "knowledge.Disclosure": "holder_id document_id",
    "knowledge.Index": "model",
    "knowledge.Vector": "store",
    "knowledge.Citation": "document_id chunk_id",
    "knowledge.Note": "principal_id",
    "agents.Agent": (
        "description model instructions tools agents skills workflows knowledge output_schema "
        "knowledge_filters reasoning_effort"
    ),
    "workflows.Workflow": "description input_schema nodes edges output",
    "schedules.Schedule": "name description agent workflow run_as principal_id cron timezone",
    "schedules.Trigger": "name description agent workflow run_as principal_id secret_id",
    "evals.Suite": "name description agent workflow judge_model",
    "evals.DraftAuthor": "user_id",
    "evals.ReleasePolicy": "reviewer_roles",
    "evals.Release": "principal_id principal api_key_id access review reviewed_by overridden_by",
    "evals.Report": """principal_id principal api_key_id suite_name suite_digest model key_line request_hash
        summary tags""",
    "evals.Result": "source_run_id run_id judge_run_id cost judge_cost",
    "observe.Log": "workspace_id checkpoint signers fault",
    "observe.Leaf": "workspace_id digest content_digest labels_digest erased_by labels_erased_by removed_by",
    "observe.Unsealed": "workspace_id",
    "observe.Tombstone": "workspace_id reason record_ids",
    "observe.Erasure": "run_id member member_id asked_by counts examples",
    "observe.Tally": "workspace_id lineage door principal_id key_line groups cost_center target counts",
    "observe.CostSum": """source source_kind lineage door principal_id principal key_line cost_center groups
        tags""",
    "observe.Statement": "month total lines csv charged",
    "observe.RunIndex": "log_id sums",
    "observe.IndexedRun": "subject_id",
    "observe.RunBlock": "lowest_id highest_id",
    "observe.LastUse": "name",
    "observe.Process": "roles host version keys vault",
    "notifications.Webhook": "name url signing_secret_id path_secret_id topics token_secret_id channel",
    "notifications.SlackMessage": "approval_id channel ts",
    "notifications.SlackLink": "app team_id team_name slack_user_id slack_user_name",
    "notifications.SlackLinkOffer": "app team_id team_name slack_user_id slack_user_name token_hash",
    "oversight.SiemStream": "name url signing_secret_id path_secret_id headers topics",
    "oversight.Cursor": "positions pauses",
    "notifications.Preference": "muted",
    "gateway.StoredName": "name held_by",
}
#: Encrypted JSON whose other parts hold ids, codes and counts. The seal depends on these paths.
PARTLY_CONTENT = {
    "ledger.Run.waiting_on": ("message",),
    "ledger.Step.decisions": (
        "refusal.reason",
        "refusal.host",
        "egress.argument_hosts",
        "egress.destinations",
    ),
    "ledger.Step.attempts": ("*.error",),
    "ledger.RunEvent.data": ("error.message", "waiting_on.message"),
}
OURS = [one for one in apps.get_models() if one.__module__.startswith("apps.") and not one._meta.proxy]


def plain_columns(model):
    """Binary columns have a test of their own, with key rotation."""
    return {
        field.name
        for field in model._meta.local_concrete_fields
        if field.get_internal_type() in ("CharField", "TextField", "JSONField", "SlugField", "URLField")
        and not (isinstance(field, Encrypted | models.EmailField) or field.choices or field.primary_key)
    }


def test_a_column_is_encrypted_or_declared_to_hold_no_content():
    declared = {label: set(names.split()) for label, names in NOT_CONTENT.items()}

    found = {model._meta.label: names for model in OURS if (names := plain_columns(model))}

    assert found == declared


def test_json_is_encrypted_whole_unless_its_content_is_declared():
    fields = [field for model in OURS for field in encrypted_fields(model)]

    assert {str(one): one.content for one in fields if getattr(one, "content", ())} == PARTLY_CONTENT


def test_every_encrypted_column_of_a_runs_record_can_be_erased():
    """Erasure empties a shape's texts and its encrypted columns. Nothing waits once a run has ended."""
    for shape in (*PARTS.values(), *(one for kind, one in KINDS.items() if kind != "audit_event")):
        erased = {*shape.texts.values(), *(field.name for field in shape.encrypted.values())}
        assert {field.name for field in encrypted_fields(shape.model)} - erased <= {"waiting_on"}
