"""Says what to do about a setting that the importer does not read."""

import re

from soit_site.litellm_import.tree import Setting

_DEFAULT = "The importer does not convert it."
#: The first whose pattern matches the setting's whole name applies.
_BY_NAME = {
    r"master_key": "SOIT has no master key. Make an API key for each client.",
    r"database_.*|store_model_in_db": "SOIT has its own database. Nothing is read from LiteLLM's.",
    r"redis_.*": "SOIT's Redis is a setting of the server.",
    r"cache|cache_params|cache_responses|caching.*": "SOIT does not cache answers.",
    r".*callbacks?|callback_settings|alert.*": "Use SOIT's metrics, traces and webhooks.",
    r".*guardrails|policies|policy_attachments": "Set up rules and content safety in their place.",
    r"mcp_servers": "Add these under the manifest's mcp_servers.",
    r"drop_params|additional_drop_params|modify_params": (
        "SOIT leaves out what a model is known to refuse, and names it in X-Soit-Ignored."
    ),
    r"routing_strategy.*": "A pool shares conversations by weight.",
    r"allowed_fails.*|cooldown_time|disable_cooldowns|retry_after|.*retry_policy": (
        "SOIT decides when to retry, and when to rest a deployment."
    ),
    r"(context_window|content_policy)_fallbacks": "A model has one list of fallbacks.",
    r"stream_timeout": "A model has one timeout_seconds, for how long its provider may be silent.",
    r"temperature|top_[pk]|seed|max_(completion_)?tokens|stop|reasoning_effort|thinking|extra_body": (
        "A model has no default parameters. Send it with each request."
    ),
    r"max_budget|budget_duration|provider_budget_config|max_end_user_budget": (
        "A budget covers a workspace, a member, a group or a key. Add one of those."
    ),
    r"access_groups|team_id|tags": "It restricts nothing in SOIT. Use an API key's models, or a rule.",
    r"aws_(session_token|profile_name|web_identity_token)": "Use an access key or auth.machine_identity.",
    r"azure_(ad_token|username|password)": "Use an API key, or auth.tenant_id and auth.client_id.",
    r"base_model": "A model that passes names through has none.",
    r"(enable|optional)_pre_call_checks": "SOIT always enforces limits, and always honours order.",
    r"mock_response": "SOIT calls the provider.",
}


def reason_for(setting: Setting, parent_is_file: bool) -> str:
    if setting.refusal or setting.excuse:
        return setting.refusal or setting.excuse
    if "environment_variables." in setting.path:
        return "No model that is carried uses it."
    default = f"{_DEFAULT} Any anchors in it count where they are used." if parent_is_file else _DEFAULT
    return next((advice for shape, advice in _BY_NAME.items() if re.fullmatch(shape, setting.name)), default)
