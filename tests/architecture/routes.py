"""Every route, with the least role that may use it. `{x}` stands for one of the workspace's own objects."""

#: And `user`, whose routes are at the end.
ROLES = ("viewer", "auditor", "dev", "admin", "owner")

PUBLIC = "anyone"
ACCOUNT = "anyone signed in, about themselves"
MEMBERS = set(ROLES)
AUDITORS = {"auditor", "admin", "owner"}
BUILDERS = {"dev", "admin", "owner"}
ADMINS = {"admin", "owner"}
OWNERS = {"owner"}
OPERATORS = set()
#: Roles in the tenant's management workspace. No role in an ordinary workspace opens these routes.
TENANT_ADMINS = {"tenant admin"}
TENANT_READERS = {"tenant admin", "tenant auditor"}


def collection(path, item, writers):
    return {
        f"GET {path}": MEMBERS,
        f"POST {path}": writers,
        f"GET {path}/{item}": MEMBERS,
        **{f"{method} {path}/{item}": writers for method in ("PUT", "PATCH", "DELETE")},
    }


def admin_list(path, item):
    return {f"GET /admin/{path}/": AUDITORS, f"GET /admin/{path}/{item}/change/": AUDITORS}


def admin_forms(path, item):
    return {
        **admin_list(path, item),
        f"POST /admin/{path}/{item}/change/": ADMINS,
        **{
            f"{method} /admin/{path}/{page}/": ADMINS
            for method in ("GET", "POST")
            for page in ("add", f"{item}/delete")
        },
    }


_BASE = "/knowledge-bases/{base}"
_DOCUMENT = f"{_BASE}/documents/{{document}}"

API = {
    "GET /openapi.json": PUBLIC,
    "POST /login": PUBLIC,
    "POST /refresh": PUBLIC,
    "POST /invitations/accept": PUBLIC,
    **{f"POST /{path}": PUBLIC for path in ("login/mfa", "password-reset", "password-reset/confirm")},
    **{f"GET /me/{path}": ACCOUNT for path in ("sessions", "sign-ins", "mfa", "suspended-memberships")},
    **{
        f"POST /me/{path}": ACCOUNT
        for path in (
            "sessions/revoke-all",
            "mfa",
            "mfa/confirm",
            "mfa/recovery-codes",
            "mfa/disable",
            "verification",
            "verification/confirm",
            "closure",
            "suspended-memberships",
        )
    },
    "DELETE /me/sessions/{session}": ACCOUNT,
    "DELETE /me/closure": ACCOUNT,
    "POST /me/leave": MEMBERS,
    "POST /me/tokens": MEMBERS,
    "GET /sessions": AUDITORS,
    "DELETE /sessions/{session}": ADMINS,
    "POST /members/{member}/sessions/revoke-all": ADMINS,
    "GET /accounts": OPERATORS,
    "GET /accounts/{account}/sessions": OPERATORS,
    "POST /accounts/{account}/sessions/revoke-all": OPERATORS,
    "GET /sign-in-policy": MEMBERS,
    "PUT /sign-in-policy": ADMINS,
    "GET /grants": MEMBERS,
    "GET /grants/{grant}": MEMBERS,
    "POST /grants": ADMINS,
    "DELETE /grants/{grant}": ADMINS,
    "GET /access": AUDITORS,
    **collection("/service-accounts", "{service_account}", ADMINS),
    "POST /logout": ACCOUNT,
    "POST /me/password": ACCOUNT,
    "GET /me": MEMBERS,
    "GET /me/access": MEMBERS,
    "GET /tenants": MEMBERS,
    "POST /tenants": OPERATORS,
    "GET /tenants/{tenant}/egress": MEMBERS,
    "PUT /tenants/{tenant}/egress": TENANT_ADMINS,
    "GET /tenants/{tenant}/retention": MEMBERS,
    "PUT /tenants/{tenant}/retention": TENANT_ADMINS,
    "GET /tenants/{tenant}/policy": MEMBERS,
    "GET /tenant-access": MEMBERS,
    "PUT /tenant-access": ADMINS,
    "POST /tenants/{tenant}/apply": TENANT_ADMINS,
    **{
        f"GET /tenants/{{tenant}}/{path}": TENANT_READERS
        for path in ("export", "audit-events", "workspaces/{workspace}/policy")
    },
    **{
        f"{method} /tenants/{{tenant}}/{path}": who
        for path in (
            "admins",
            "workspaces",
            "workspaces/{workspace}/service-accounts",
            "workspaces/{workspace}/api-keys",
        )
        for method, who in (("GET", TENANT_READERS), ("POST", TENANT_ADMINS))
    },
    "DELETE /tenants/{tenant}/workspaces/{workspace}/service-accounts/{tenants_account}": TENANT_ADMINS,
    "DELETE /tenants/{tenant}/workspaces/{workspace}/api-keys/{tenants_key}": TENANT_ADMINS,
    **{
        f"GET /tenants/{{tenant}}/{path}": TENANT_READERS
        for path in ("scim-tokens", "provisioned-users", "provisioned-groups", "ownerless-workspaces")
    },
    "POST /tenants/{tenant}/scim-tokens": TENANT_ADMINS,
    "DELETE /tenants/{tenant}/scim-tokens/{scim_token}": TENANT_ADMINS,
    "DELETE /tenants/{tenant}/provisioned-users/{provisioned_user}": TENANT_ADMINS,
    "POST /tenants/{tenant}/ownerless-workspaces": TENANT_ADMINS,
    "GET /tenants/{tenant}/sso-groups": MEMBERS,
    "PUT /tenants/{tenant}/sso-groups": OPERATORS,
    "GET /workspace": MEMBERS,
    "PATCH /workspace": ADMINS,
    "GET /tenants/{tenant}/workspaces/{workspace}": TENANT_READERS,
    "PATCH /tenants/{tenant}/workspaces/{workspace}": TENANT_ADMINS,
    "GET /workspaces": MEMBERS,
    "POST /workspaces": ADMINS,
    "GET /members": MEMBERS,
    "GET /members/{member}": MEMBERS,
    "PATCH /members/{member}": ADMINS,
    "DELETE /members/{member}": ADMINS,
    "GET /invitations": AUDITORS,
    "POST /invitations": ADMINS,
    "DELETE /invitations/{invitation}": ADMINS,
    "GET /api-keys": MEMBERS,
    "POST /api-keys": MEMBERS,
    "GET /api-keys/{key}": AUDITORS,
    "GET /api-keys/{key}/admitted": AUDITORS,
    "PATCH /api-keys/{key}": ADMINS,
    "DELETE /api-keys/{key}": ADMINS,
    # Only its holder may, and the table's key is someone else's.
    "POST /api-keys/{key}/rotate": set(),
    "GET /me/notifications": MEMBERS,
    "PUT /me/notifications": MEMBERS,
    "GET /slack/links": MEMBERS,
    "DELETE /slack/links/{slack_link}": ADMINS,
    "POST /slack/actions": PUBLIC,
    "GET /tenants/{tenant}/limits": MEMBERS,
    "PUT /tenants/{tenant}/limits": TENANT_ADMINS,
    **{
        route: who
        for kind in ("group", "rule", "limit", "budget", "webhook")
        for route, who in collection(f"/{kind}s", f"{{{kind}}}", ADMINS).items()
    },
    "POST /webhooks/{webhook}/test": ADMINS,
    **collection("/siem-streams", "{siem_stream}", ADMINS),
    "GET /siem-streams/{siem_stream}/status": AUDITORS,
    "GET /audit/report": AUDITORS,
    "GET /tenants/{tenant}/audit/report": TENANT_READERS,
    **{f"POST /siem-streams/{{siem_stream}}/{action}": ADMINS for action in ("test", "resend")},
    "GET /safety": MEMBERS,
    "PUT /safety": ADMINS,
    "GET /holds": MEMBERS,
    "GET /holds/{hold}": AUDITORS,
    "POST /holds": ADMINS,
    "DELETE /holds/{hold}": ADMINS,
    "POST /policy/backtest": ADMINS,
    "GET /rules/{rule}/observations": AUDITORS,
    "GET /budgets/{budget}/usage": AUDITORS,
    "GET /policy/packs": MEMBERS,
    "POST /policy/packs/{pack}/install": ADMINS,
    "GET /policy/findings": AUDITORS,
    "GET /policy/findings/{finding}": AUDITORS,
    "POST /policy/findings/{finding}/accept": ADMINS,
    "GET /policy/revisions": MEMBERS,
    "GET /policy/revisions/{revision}": MEMBERS,
    "GET /policy/revisions/{revision}/diff": MEMBERS,
    "POST /policy/revisions/{revision}/restore": ADMINS,
    "GET /host-requests": MEMBERS,
    "POST /host-requests": BUILDERS,
    **{f"POST /host-requests/{{host_request}}/{action}": ADMINS for action in ("grant", "decline")},
    "GET /approvals": MEMBERS,
    "GET /approvals/{approval}": MEMBERS,
    # They are the approvers that the table's rule names.
    **{f"POST /approvals/{{approval}}/{action}": ADMINS for action in ("approve", "reject")},
    "GET /egress": MEMBERS,
    "PUT /egress": ADMINS,
    **{
        route: who
        for route, who in collection("/secrets", "{secret}", ADMINS).items()
        if not route.startswith("PUT")
    },
    **collection("/providers", "{provider}", ADMINS),
    **collection("/models", "{model}", ADMINS),
    **collection("/tools", "{tool}", ADMINS),
    "POST /tools/{tool}/invoke": BUILDERS,
    **collection("/mcp-servers", "{mcp_server}", ADMINS),
    **{f"POST /mcp-servers/{{mcp_server}}/{action}": ADMINS for action in ("sync", "accept", "test")},
    "POST /providers/{provider}/test": ADMINS,
    "GET /models/{model}/health": MEMBERS,
    **collection("/client-tools", "{client_tool}", ADMINS),
    **collection("/skills", "{skill}", ADMINS),
    **collection("/plugins", "{plugin}", ADMINS),
    "GET /plugins/{plugin}/versions": MEMBERS,
    "POST /plugins/{plugin}/rollback": ADMINS,
    **{f"POST /imports/{kind}": ADMINS for kind in ("openapi", "skill")},
    "GET /connections": MEMBERS,
    "POST /connections/{connection}/authorize": BUILDERS,
    "DELETE /connections/{connection}": MEMBERS,
    "GET /observe/costs": MEMBERS,
    **collection("/workflows", "{workflow}", BUILDERS),
    **{f"GET /workflows/{{workflow}}/{path}": MEMBERS for path in ("versions", "diff")},
    **{f"POST /workflows/{{workflow}}/{path}": BUILDERS for path in ("publish", "rollback", "runs", "test")},
    # The table's run is someone else's.
    **{f"POST /workflows/{{workflow}}/runs/{{flow_run}}/{path}": ADMINS for path in ("retry", "replay")},
    **collection("/schedules", "{schedule}", BUILDERS),
    "POST /schedules/preview": MEMBERS,
    "GET /schedules/{schedule}/firings": MEMBERS,
    **{f"POST /schedules/{{schedule}}/{path}": BUILDERS for path in ("run", "resume")},
    **collection("/suites", "{suite}", BUILDERS),
    **{f"POST /suites/{{suite}}/{path}": BUILDERS for path in ("runs", "cases", "import")},
    **{f"GET /{path}": MEMBERS for path in ("reports", "reports/{report}", "releases", "releases/{release}")},
    # The table's report and release are someone else's.
    "POST /reports/{report}/cancel": ADMINS,
    **{f"POST /releases/{{release}}/{path}": ADMINS for path in ("approve", "reject")},
    "POST /releases/{release}/override": OWNERS,
    "POST /releases/{release}/withdraw": BUILDERS,
    "GET /release-policy": MEMBERS,
    "PUT /release-policy": ADMINS,
    **collection("/triggers", "{trigger}", ADMINS),
    "GET /triggers/{trigger}/deliveries": MEMBERS,
    "POST /hooks/{trigger}": PUBLIC,
    **collection("/knowledge-bases", "{base}", BUILDERS),
    **{f"POST {_BASE}/{path}": BUILDERS for path in ("query", "reindex", "documents")},
    f"GET {_BASE}/documents": MEMBERS,
    **{f"GET {_DOCUMENT}{part}": MEMBERS for part in ("", "/text", "/chunks", "/file")},
    f"POST {_DOCUMENT}/retry": BUILDERS,
    **{f"{method} {_DOCUMENT}": BUILDERS for method in ("PATCH", "DELETE")},
    "GET /me/notes": MEMBERS,
    "POST /me/notes/erase": MEMBERS,
    # The table's note is someone else's.
    "DELETE /me/notes/{note}": set(),
    **collection("/agents", "{agent}", BUILDERS),
    "GET /agents/{agent}/versions": MEMBERS,
    "POST /agents/{agent}/publish": BUILDERS,
    "POST /agents/{agent}/runs": BUILDERS,
    "GET /agents/{agent}/diff": MEMBERS,
    "POST /agents/{agent}/rollback": BUILDERS,
    "POST /models/{model}/invoke": BUILDERS,
    "GET /functions": MEMBERS,
    "POST /apply": BUILDERS,
    "GET /export": MEMBERS,
    "POST /responses": MEMBERS,
    "GET /conversations": MEMBERS,
    "GET /conversations/{thread}": MEMBERS,
    "GET /chats": MEMBERS,
    # The table's chat and its run are someone else's.
    **{f"{method} /chats/{{chat}}": set() for method in ("GET", "PATCH", "DELETE")},
    "POST /runs/{run}/regenerate": set(),
    "POST /agents/{agent}/test": BUILDERS,
    "GET /runs": MEMBERS,
    "GET /runs/{run}": MEMBERS,
    "GET /runs/{run}/stream": MEMBERS,
    "GET /runs/{run}/artifacts/{artifact}": AUDITORS,
    "GET /runs/{run}/files/{file}": AUDITORS,
    "GET /runs/{run}/compare": MEMBERS,
    "GET /runs/{run}/steps/{model_step}/prompt": AUDITORS,
    # A dev may do these to a run of their own.
    **{f"POST /runs/{{run}}/{action}": ADMINS for action in ("cancel", "pause", "resume", "retry", "replay")},
    "GET /tool-calls": MEMBERS,
    "GET /tool-calls/{tool_call}": MEMBERS,
    "POST /tool-calls/authorize": BUILDERS,
    "POST /tool-calls/{tool_call}/report": BUILDERS,
    "POST /tool-calls/{tool_call}/resolve": ADMINS,
    "GET /deliveries": AUDITORS,
    "POST /deliveries/{delivery}/resend": ADMINS,
    "GET /observe/runs/{run}/replay": MEMBERS,
    "GET /audit-events": AUDITORS,
    "POST /runs/{run}/feedback": ADMINS,
    **{f"GET /{path}": AUDITORS for path in ("runs/{run}/evidence", "exports/evidence", "exports/{export}")},
    **{
        f"GET /{path}": AUDITORS
        for path in ("audit/checkpoint", "audit/key", "erasures", "erasures/{erasure}")
    },
    "POST /erasures": ADMINS,
    "GET /retention": MEMBERS,
    "PUT /retention": ADMINS,
    "GET /observe/figures": MEMBERS,
    **{f"GET /observe/{path}": AUDITORS for path in ("statements", "statements/{month}")},
    **{
        f"GET /tenants/{{tenant}}/{path}": TENANT_READERS
        for path in ("costs", "statements", "statements/{month}")
    },
    "GET /schemas": PUBLIC,
    "GET /schemas/{schema}": PUBLIC,
}

PAGES = {
    **{
        f"GET {path}": PUBLIC
        for path in ("/", "/admin", "/console", "/health/live", "/health/ready", "/metrics")
    },
    **{f"GET /accounts/{page}/": PUBLIC for page in ("login", "logout", "inactive")},
    "GET /invitations/{token}": PUBLIC,
    # One view serves all of SCIM, and takes only a SCIM token.
    "GET /scim/v2/Users": PUBLIC,
    **{f"GET /.well-known/oauth-{kind}": PUBLIC for kind in ("authorization-server", "protected-resource")},
    **{f"POST /oauth/{path}": PUBLIC for path in ("register", "device-authorization", "token", "revoke")},
    # It checks the app's request first, and then asks for a sign-in.
    "GET /oauth/authorize": PUBLIC,
    "GET /device": ACCOUNT,
    **{
        f"GET /accounts/{page}": PUBLIC
        for page in (
            "code/",
            "forgot/",
            "reset/{token}",
            "verify/x",
            "take-over/",
            "sso/login/",
            "sso/callback/",
        )
    },
    **{f"GET /accounts/{page}": ACCOUNT for page in ("security/", "second-factor/", "close/", "connect/")},
    "GET /console/find/": MEMBERS,
    "GET /admin/find/": AUDITORS,
    "GET /console/workspaces/leave/": MEMBERS,
    "GET /console/": MEMBERS,
    "GET /console/agents/": MEMBERS,
    "GET /console/agents/{agent}/": MEMBERS,
    "POST /console/agents/{agent}/": BUILDERS,
    **{
        f"{method} /console/{page}/": BUILDERS
        for method in ("GET", "POST")
        for page in ("new-agent", "agents/{agent}/delete", "chat/{agent}")
    },
    "GET /console/agents/{agent}/versions/": MEMBERS,
    "POST /console/agents/{agent}/rollback/": BUILDERS,
    **{
        f"GET /console/{page}/": MEMBERS
        for page in (
            *("workflows", "workflows/{workflow}", "workflows/{workflow}/versions", "runs/{flow_run}"),
            "runs/{flow_run}/graph",
            *("schedules", "schedule-preview", "schedules/{schedule}", "triggers/{trigger}"),
        )
    },
    **{
        f"{method} /console/{page}/": BUILDERS
        for method in ("GET", "POST")
        for page in (
            "new-workflow",
            "new-schedule",
            *(f"workflows/{{workflow}}/{one}" for one in ("delete", "run", "test")),
        )
    },
    **{
        f"POST /console/{page}/": BUILDERS
        for page in ("workflows/{workflow}", "workflows/{workflow}/rollback", "schedules/{schedule}")
    },
    **{f"{method} /console/new-trigger/": ADMINS for method in ("GET", "POST")},
    "POST /console/triggers/{trigger}/": ADMINS,
    **{
        f"GET /console/{page}/": MEMBERS
        for page in ("knowledge", "knowledge/{base}", "knowledge/{base}/documents/{document}", "memory")
    },
    **{
        f"GET /console/{page}/": MEMBERS
        for page in ("suites", "suites/{suite}", "reports/{report}", "releases", "releases/{release}")
    },
    **{
        f"{method} /console/{page}/": BUILDERS
        for method in ("GET", "POST")
        for page in ("new-suite", *(f"suites/{{suite}}/{one}" for one in ("settings", "delete", "case")))
    },
    **{
        f"POST /console/{page}/": BUILDERS
        for page in ("suites/{suite}", "suites/{suite}/import", "releases/{release}")
    },
    **{f"POST /console/{page}/": ADMINS for page in ("reports/{report}", "runs/{run}/keep")},
    "GET /admin/evals/releasepolicy/": AUDITORS,
    "POST /admin/evals/releasepolicy/": ADMINS,
    "POST /console/memory/": MEMBERS,
    "POST /console/knowledge/{base}/": BUILDERS,
    **{
        f"{method} /console/{page}/": BUILDERS
        for method in ("GET", "POST")
        for page in (
            "new-knowledge-base",
            *(f"knowledge/{{base}}/{part}" for part in ("settings", "delete", "add")),
            "knowledge/{base}/documents/{document}/settings",
        )
    },
    "GET /console/chat/": BUILDERS,
    # Only the member who had the chat gets in.
    **{f"POST /console/{page}/": set() for page in ("chats/{chat}/rename", "chats/{chat}/delete")},
    "GET /console/chats/{owners_chat}/delete/": set(),
    "POST /console/runs/{run}/regenerate/": set(),
    "GET /console/runs/": MEMBERS,
    "GET /console/runs/{run}/": MEMBERS,
    "GET /console/runs/{run}/exchange/": MEMBERS,
    "GET /console/runs/{run}/compare/": MEMBERS,
    "GET /console/runs/{run}/steps/{model_step}/prompt/": AUDITORS,
    "GET /console/runs/{run}/keep/": ADMINS,
    "POST /console/runs/{run}/steer/": ADMINS,
    "POST /console/runs/{run}/feedback/": ADMINS,
    **{f"{method} /console/runs/{{run}}/replay/": ADMINS for method in ("GET", "POST")},
    **{f"{method} /console/runs/{{run}}/steps/{{step}}/ask/": ADMINS for method in ("GET", "POST")},
    "POST /console/runs/{run}/answer/": ADMINS,
    **{f"GET /console/{page}/": MEMBERS for page in ("connect", "conversations", "conversations/{thread}")},
    "GET /console/tools/": MEMBERS,
    "GET /console/tools/{tool}/": MEMBERS,
    "POST /console/tools/{tool}/": BUILDERS,
    "GET /console/connections/": MEMBERS,
    "GET /oauth/callback": ACCOUNT,
    "GET /client-metadata.json": PUBLIC,
    "GET /console/approvals/": MEMBERS,
    "GET /console/approvals/{approval}/": MEMBERS,
    "POST /console/approvals/{approval}/": ADMINS,
    **{f"{method} /console/slack/link/{{slack_offer}}/": MEMBERS for method in ("GET", "POST")},
    "POST /console/slack/links/{slack_link}/unlink/": ADMINS,
    "GET /console/in-doubt/": MEMBERS,
    "GET /console/in-doubt/{tool_call}/": MEMBERS,
    "POST /console/in-doubt/{tool_call}/": ADMINS,
    **{
        f"{method} /console/{page}/": MEMBERS
        for method in ("GET", "POST")
        for page in ("api-keys", "workspaces", "password", "notifications", "first-steps")
    },
    "POST /console/api-keys/{key}/revoke/": ADMINS,
    "POST /console/api-keys/{key}/rotate/": set(),
    "POST /console/workspaces/switch/": ACCOUNT,
    **{
        f"GET /admin/{app}": AUDITORS
        for app in (
            "",
            "login/",
            "jsi18n/",
            "accounts/",
            "approvals/",
            "audit/",
            "notifications/",
            "policy/",
            "egress/",
            "ledger/",
            "llm/",
            "outbox/",
            "secrets/",
            "tenancy/",
            "tools/",
        )
    },
    **admin_forms("secrets/secret", "{secret}"),
    **admin_forms("llm/provider", "{provider}"),
    **admin_forms("llm/model", "{model}"),
    **admin_forms("tools/tool", "{tool}"),
    **admin_forms("tools/mcpserver", "{mcp_server}"),
    "POST /admin/tools/mcpserver/{mcp_server}/pins/": ADMINS,
    "POST /admin/tools/mcpserver/{mcp_server}/test/": ADMINS,
    "POST /admin/tools/mcpserver/{mcp_server}/try/": ADMINS,
    "POST /admin/tools/tool/{tool}/try/": ADMINS,
    "POST /admin/llm/provider/{provider}/test/": ADMINS,
    **admin_forms("tools/clienttool", "{client_tool}"),
    **admin_forms("tools/skill", "{skill}"),
    **admin_forms("tools/plugin", "{plugin}"),
    **{
        f"{method} /admin/tools/{page}/": ADMINS
        for method in ("GET", "POST")
        for page in ("tool/import", "skill/upload")
    },
    **admin_forms("tenancy/group", "{group}"),
    **admin_forms("policy/rule", "{rule}"),
    "POST /admin/llm/provider/{provider}/models/": ADMINS,
    "POST /admin/policy/rule/try/": ADMINS,
    "POST /admin/policy/rule/{rule}/enforce/": ADMINS,
    "GET /admin/policy/rule/packs/": AUDITORS,
    "POST /admin/policy/rule/packs/": ADMINS,
    **admin_list("policy/accessreview", "{finding}"),
    "POST /admin/policy/accessreview/{finding}/change/": ADMINS,
    **admin_forms("policy/limit", "{limit}"),
    **admin_forms("policy/budget", "{budget}"),
    **admin_forms("notifications/webhook", "{webhook}"),
    "POST /admin/notifications/webhook/{webhook}/test/": ADMINS,
    "GET /admin/oversight/signedreport/": AUDITORS,
    **admin_forms("oversight/siemstream", "{siem_stream}"),
    **{f"POST /admin/oversight/siemstream/{{siem_stream}}/{page}/": ADMINS for page in ("test", "resend")},
    **{f"GET /admin/policy/{page}/": AUDITORS for page in ("safety", "hold", "tenantpolicy")},
    **{f"POST /admin/policy/{page}/": ADMINS for page in ("safety", "hold")},
    "POST /admin/policy/tenantpolicy/": OPERATORS,
    "POST /admin/policy/tenantpolicy/access/": ADMINS,
    **admin_list("policy/revision", "{revision}"),
    **admin_list("policy/hostrequest", "{host_request}"),
    **admin_list("approvals/approval", "{approval}"),
    "POST /admin/policy/revision/{revision}/change/": ADMINS,
    "POST /admin/policy/hostrequest/{host_request}/change/": ADMINS,
    "POST /admin/approvals/approval/{approval}/change/": ADMINS,
    **admin_forms("tenancy/membership", "{member}"),
    "POST /admin/tenancy/membership/{member}/sign-out/": ADMINS,
    **admin_forms("tenancy/serviceaccount", "{service_account}"),
    **admin_forms("tenancy/apikey", "{key}"),
    **admin_list("tenancy/tenant", "{tenant}"),
    **admin_list("tenancy/workspace", "{workspace}"),
    "POST /admin/tenancy/workspace/{workspace}/change/": ADMINS,
    **{
        f"{method} /admin/tenancy/workspace/{{workspace}}/{page}/": {"owner"}
        for method, page in (("GET", "archive"), ("POST", "archive"), ("POST", "unarchive"))
    },
    **{f"{method} /admin/tenancy/tenant/add/": OPERATORS for method in ("GET", "POST")},
    **{f"{method} /admin/tenancy/workspace/add/": ADMINS for method in ("GET", "POST")},
    **{
        f"GET /admin/{page}/": AUDITORS
        for page in ("tenancy/signinpolicy", "ledger/membergrant", "ledger/access")
    },
    **{f"POST /admin/{page}/": ADMINS for page in ("tenancy/signinpolicy", "ledger/membergrant")},
    **admin_list("accounts/signin", "{session}"),
    "POST /admin/accounts/signin/{session}/change/": ADMINS,
    **dict.fromkeys(
        [
            *admin_list("accounts/user", "{account}"),
            *admin_list("accounts/instancesignin", "{session}"),
            *admin_list("audit/accountevent", "{event}"),
            "POST /admin/accounts/user/{account}/change/",
            "POST /admin/accounts/instancesignin/{session}/change/",
        ],
        OPERATORS,
    ),
    **admin_forms("tenancy/invitation", "{invitation}"),
    # An invitation cannot be changed, so its page only shows it.
    "POST /admin/tenancy/invitation/{invitation}/change/": AUDITORS,
    "GET /admin/egress/workspacelists/": AUDITORS,
    "POST /admin/egress/workspacelists/": ADMINS,
    **{
        route: TENANT_READERS if who == AUDITORS else TENANT_ADMINS
        for route, who in {
            **admin_list("tenancy/scimtoken", "{scim_token}"),
            **admin_list("tenancy/directoryuser", "{provisioned_user}"),
            **admin_list("tenancy/directorygroup", "{provisioned_group}"),
            **{
                f"{method} /admin/tenancy/{page}/": ADMINS
                for method in ("GET", "POST")
                for page in (
                    "scimtoken/add",
                    "scimtoken/{scim_token}/delete",
                    "directoryuser/owner",
                    "directoryuser/{provisioned_user}/delete",
                )
            },
        }.items()
    },
    "GET /admin/tenancy/tenantssogroups/": AUDITORS,
    "POST /admin/tenancy/tenantssogroups/": OPERATORS,
    **admin_list("ledger/run", "{run}"),
    **admin_list("ledger/toolcall", "{tool_call}"),
    **admin_list("ledger/callindoubt", "{tool_call}"),
    "POST /admin/ledger/callindoubt/{tool_call}/change/": ADMINS,
    **admin_list("outbox/delivery", "{delivery}"),
    "POST /admin/outbox/delivery/{delivery}/resend/": ADMINS,
    **admin_list("ledger/costentry", "{cost}"),
    **admin_list("audit/auditevent", "{event}"),
    "GET /admin/observe/costsum/": AUDITORS,
    **admin_list("observe/statement", "{month}"),
    **admin_list("observe/erasure", "{erasure}"),
    **{f"{method} /admin/observe/erasure/add/": ADMINS for method in ("GET", "POST")},
    **{f"GET /admin/observe/{page}/": AUDITORS for page in ("log", "retention")},
    "POST /admin/observe/retention/": ADMINS,
}

TABLE = {**{route.replace(" ", " /api/v1"): who for route, who in API.items()}, **PAGES}


def about_the_agent(route):
    return "{agent}" in route


def about_its_run(route):
    return "/admin/" not in route and any(f"{{{kind}}}" in route for kind in ("run", "tool_call", "grant"))


#: For each grant on the agent, the routes about it that open to someone who could otherwise only read.
VIEWING = {
    route
    for route, who in TABLE.items()
    if who == MEMBERS and (about_the_agent(route) or about_its_run(route))
}
RUNNING = VIEWING | {
    "POST /api/v1/agents/{agent}/runs",
    "GET /console/chat/{agent}/",
    "POST /console/chat/{agent}/",
}
EDITING = RUNNING | {route for route in TABLE if about_the_agent(route)}
DEBUGGING = EDITING | {
    "GET /api/v1/runs/{run}/artifacts/{artifact}",
    "GET /api/v1/runs/{run}/files/{file}",
    "POST /api/v1/runs/{run}/replay",
    "GET /api/v1/runs/{run}/steps/{model_step}/prompt",
    "GET /console/runs/{run}/steps/{model_step}/prompt/",
    *(
        f"{method} /console/runs/{{run}}/{page}/"
        for method in ("GET", "POST")
        for page in ("replay", "keep", "steps/{step}/ask")
    ),
}
GRANTS = {None: set(), "view": VIEWING, "run": RUNNING, "edit": EDITING, "debug": DEBUGGING}

#: Likewise for a grant on the workflow, which the schedule and the trigger start, and the suite tests.
OF_THE_WORKFLOW = {
    route
    for route, who in TABLE.items()
    if who != PUBLIC
    and any(
        f"{{{kind}}}" in route
        for kind in ("workflow", "flow_run", "schedule", "trigger", "suite", "report", "release")
    )
    # The API's removal leaves it nothing to remove.
    and not route.endswith("{suite}/delete/")
}
_VIEWS_IT = {route for route in OF_THE_WORKFLOW if TABLE[route] == MEMBERS}
_RUNS_IT = {
    route
    for route in OF_THE_WORKFLOW
    if route.endswith(("{workflow}/runs", "{workflow}/run/", "{suite}/runs"))
    or route == "POST /console/suites/{suite}/"
}
WORKFLOW_GRANTS = {
    None: set(),
    "view": _VIEWS_IT,
    "run": _VIEWS_IT | _RUNS_IT,
    "edit": {route for route in OF_THE_WORKFLOW if TABLE[route] not in (ADMINS, OWNERS)},
}

#: And for a grant on the knowledge base.
OF_THE_BASE = {route for route in TABLE if "{base}" in route and not route.endswith("/delete/")}
_READS_IT = {route for route in OF_THE_BASE if TABLE[route] == MEMBERS}
BASE_GRANTS = {
    None: set(),
    "view": _READS_IT,
    "run": _READS_IT | {f"POST /api/v1{_BASE}/query"},
    "edit": OF_THE_BASE,
}

_SIGNED_IN_ONLY = {
    "POST /workspaces",
    "POST /api-keys",
    "PUT /me/notifications",
    "POST /me/leave",
    "POST /me/tokens",
    "POST /connections/{connection}/authorize",
    "DELETE /connections/{connection}",
}
_RUNS_THINGS = {
    "POST /workflows/{workflow}/runs",
    "POST /agents/{agent}/runs",
    "POST /suites/{suite}/runs",
    "POST /tools/{tool}/invoke",
    "POST /models/{model}/invoke",
    "POST /tool-calls/authorize",
    "POST /host-requests",
    f"POST {_BASE}/query",
}
_READS_ITS_OWN = {
    "GET /me",
    "GET /me/access",
    "GET /runs",
    "GET /reports",
    "GET /chats",
    "GET /conversations",
    "POST /responses",
    "GET /tool-calls",
    "GET /approvals",
    "GET /me/notes",
    "POST /me/notes/erase",
}
_READS = {route for route, who in API.items() if route.startswith("GET") and who in (MEMBERS, AUDITORS)}
_READS |= {"POST /schedules/preview"}
_BUILDS = {route for route, who in API.items() if who == BUILDERS} - _SIGNED_IN_ONLY

#: What an owner's key may do with each scope. The table's run is someone else's.
SCOPES = {
    "run": _READS_ITS_OWN | _RUNS_THINGS,
    "read": _READS | _READS_ITS_OWN,
    "write": _READS
    | _READS_ITS_OWN
    | _BUILDS
    | {"POST /runs/{run}/replay", "POST /workflows/{workflow}/runs/{flow_run}/replay"},
    "admin": {route for route, who in API.items() if isinstance(who, set) and "owner" in who}
    - _SIGNED_IN_ONLY,
}

#: All that opens to the user role with no grant. The table's runs and keys are someone else's.
USERS = {
    *(
        route.replace(" ", " /api/v1")
        for route in (
            *_READS_ITS_OWN,
            *(_SIGNED_IN_ONLY - {"POST /workspaces"}),
            *("GET /api-keys", "GET /connections", "GET /me/notifications", "GET /observe/costs"),
            "GET /slack/links",
            *("GET /host-requests", "POST /host-requests", "POST /tool-calls/authorize"),
        )
    ),
    *(
        f"GET /console/{page}"
        for page in (
            *("", "chat/", "runs/", "conversations/", "approvals/", "in-doubt/"),
            *("find/", "connect/", "connections/", "workspaces/leave/"),
        )
    ),
    *(
        f"{method} /console/{page}/"
        for method in ("GET", "POST")
        for page in ("api-keys", "workspaces", "password", "notifications", "memory")
    ),
    *(f"{method} /console/slack/link/{{slack_offer}}/" for method in ("GET", "POST")),
}
#: And what opens once they are given the agent, the workflow, the knowledge base, the model and the tool.
GIVEN_TO_USERS = {
    *(route.replace(" ", " /api/v1") for route in _RUNS_THINGS - {"POST /suites/{suite}/runs"}),
    *(
        f"{method} /console/{page}/"
        for method in ("GET", "POST")
        for page in ("chat/{agent}", "workflows/{workflow}/run")
    ),
} - USERS
