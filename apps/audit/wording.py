"""The sentence for each audited action. Pages show these words, and the audit's search finds them.

`{who}` is the actor, `{name}` the object's name, and `{target}` an object that is named by its ref, as in
"the tool refund". Any other blank is an entry of the event's details.
"""

import re
from functools import cache

#: What a reader is shown for the actors that are not people.
ACTORS = {"system": "SOIT", "operator": "The operator", "elsewhere": "Someone in another workspace"}
OUTCOMES = {"succeeded": "Succeeded", "failed": "Failed", "denied": "Refused", "in_doubt": "In doubt"}

#: The kinds of definition, by the first part of their actions.
_DEFINITIONS = {
    "agent": "agent",
    "budget": "budget",
    "client_tool": "client tool",
    "group": "group",
    "knowledge_base": "knowledge base",
    "limit": "limit",
    "mcp_server": "MCP server",
    "model": "model",
    "plugin": "plugin",
    "provider": "provider",
    "rule": "rule",
    "schedule": "schedule",
    "scim_group": "provisioned group",
    "scim_user": "provisioned person",
    "secret": "secret",
    "service_account": "service account",
    "siem_stream": "SIEM stream",
    "skill": "skill",
    "suite": "suite",
    "tool": "tool",
    "trigger": "trigger",
    "webhook": "webhook",
    "workflow": "workflow",
}
_SETTINGS = {
    "egress": "the hosts that calls may reach",
    "release_policy": "the release policy",
    "retention": "how long records are kept",
    "safety": "content safety",
    "sign_in_policy": "the sign-in policy",
    "tenant_access": "what the tenant may manage",
    "tenant_budgets": "the tenant's budgets",
    "tenant_egress": "the hosts that the tenant lets calls reach",
    "tenant_limits": "the tenant's limits",
    "tenant_rules": "the tenant's rules",
    "tenant_safety": "the tenant's content safety",
    "tenant_sso_groups": "the tenant's single sign-on groups",
}


def _for_each(kinds: list[str], **sentences: str) -> dict[str, str]:
    return {
        f"{kind}.{verb}": sentence.replace("{it}", f"the {_DEFINITIONS[kind]} {{name}}")
        for kind in kinds
        for verb, sentence in sentences.items()
    }


SENTENCES = {
    **_for_each(
        list(_DEFINITIONS),
        created="{who} added {it}",
        updated="{who} changed {it}",
        deleted="{who} deleted {it}",
    ),
    **_for_each(
        ["agent", "workflow", "knowledge_base"],
        published="{who} published version {version} of {it}",
        rolled_back="{who} rolled {it} back from version {from} to version {to}",
    ),
    **_for_each(
        ["provider", "model"],
        offered="{who} offered {it} to this workspace",
        withdrawn="{who} withdrew {it} from this workspace",
    ),
    **_for_each(["provider", "mcp_server", "siem_stream"], tested="{who} tested the connection to {it}"),
    **{f"{setting}.updated": f"{{who}} changed {words}" for setting, words in _SETTINGS.items()},
    # Calls and runs
    "approval.approved": "{who} approved a call to {target}",
    "approval.rejected": "{who} rejected a call to {target}",
    "approval.requested": "{who} asked for approval to call {target}",
    "call.refused": "{who} was refused a call to {target}",
    "chat.deleted": "{who} deleted a chat from their history",
    "chat.renamed": "{who} renamed a chat",
    "run.canceled": "{who} canceled a run",
    "run.input_given": "{who} answered a run's question",
    "run.kept_as_case": "{who} kept a run as a case of the suite {name}",
    "run.paused": "{who} paused a run",
    "run.rated": "{who} rated a run",
    "run.replayed": "{who} replayed a run",
    "run.resumed": "{who} resumed a run",
    "run.retried": "{who} retried a run",
    "tool.called": "{who} called {target}",
    "tool.replayed": "{who} replayed a recorded call to {target}, which sent nothing",
    "tool_call.answered_late": "{who} recorded a late answer from {target}",
    "tool_call.input_given": "{who} answered a question from {target}",
    "tool_call.resolved": "{who} resolved a call to {target} that was in doubt",
    # Policy
    "budget.alert": "The budget {name} reached {percent}%",
    "finding.accepted": "{who} accepted a fix from the review of access",
    "hold.lifted": "{who} lifted the hold on {target}",
    "hold.placed": "{who} placed a hold on {target}",
    "host.declined": "{who} declined the request for the host {name}",
    "host.granted": "{who} granted the request for the host {name}",
    "host.requested": "{who} asked for the host {name} to be allowed",
    "policy.restored": "{who} restored the policy of revision {number}",
    # Models, tools and secrets
    "connection.ended": "{who} unlinked their account from {name}",
    "connection.issuer_changed": "{who} noticed that an OAuth server has a new issuer",
    "connection.made": "{who} linked their account to {name}",
    "deployment.recovered": "{who} is using a deployment of {model} again",
    "deployment.rested": "{who} rested a failing deployment of {model} for {seconds} seconds",
    "mcp_server.drifted": "{who} found that the tools of the MCP server {name} have changed",
    "mcp_server.pinned": "{who} accepted the tools of the MCP server {name}",
    "plugin.installed": "{who} installed the plugin {name}",
    "secret.moved": "{who} moved the secret {name} to another store",
    "secret.rotated": "{who} gave the secret {name} a new value",
    # Building
    "document.added": "{who} added the document {name} to the knowledge base {knowledge_base}",
    "document.deleted": "{who} deleted the document {name} from the knowledge base {knowledge_base}",
    "document.folder_changed": "{who} changed which folder the document {name} is synced from",
    "document.metadata_changed": "{who} changed the metadata of the document {name}",
    "document.read": "{who} read the document {name}, without being one of its readers",
    "document.readers_changed": "{who} changed who may read the document {name}",
    "document.ready": "The document {name} from {who} is ready to be searched",
    "document.replaced": "{who} replaced the document {name} in the knowledge base {knowledge_base}",
    "document.retried": "{who} had the document {name} read again",
    "document.reverted": "{who} went back to the earlier edition of the document {name}",
    "release.approved": "{who} approved the release of {name}",
    "release.blocked": "{who} blocked the release of {name}",
    "release.overridden": "{who} overrode the release gate and published {name}",
    "release.rejected": "{who} rejected the release of {name}",
    "release.requested": "{who} asked to release {name}",
    "release.withdrawn": "{who} withdrew the release of {name}",
    "schedule.fired": "{who} started a run of the schedule {name}",
    "schedule.resumed": "{who} resumed the schedule {name}",
    "schedule.skipped": "{who} skipped a run of the schedule {name}",
    "schedule.stopped": "{who} stopped the schedule {name}",
    "suite.canceled": "{who} canceled the suite {name}",
    "suite.cases_erased": "{who} removed the cases of erased runs from the suite {name}",
    "suite.ended": "{who} finished the suite {name}",
    "suite.started": "{who} started the suite {name}",
    "trigger.fired": "{who} started a run for a delivery to the trigger {name}",
    # People and access
    "api_key.cost_center_changed": "{who} changed the cost centre of the API key {name}",
    "api_key.created": "{who} created the API key {name}",
    "api_key.revoked": "{who} revoked the API key {name}",
    "api_key.rotated": "{who} rotated the API key {name}",
    "grant.created": "{who} granted access: {name}",
    "grant.deleted": "{who} took away access: {name}",
    "group.synced": "{who} brought the group {name} into line with the identity provider",
    "invitation.withdrawn": "{who} withdrew the invitation of {name}",
    "member.cost_center_changed": "{who} changed the cost centre of {name}",
    "member.invited": "{who} invited {name} with the role {role}",
    "member.joined": "{name} joined with the role {role}",
    "member.kept": "{who} kept their membership after taking over the account",
    "member.left": "{name} left the workspace",
    "member.removed": "{who} removed the member {name}",
    "member.role_changed": "{who} changed the role of {name} from {from} to {to}",
    "scim_group.members_added": "{who} added people to the provisioned group {name}",
    "scim_group.members_removed": "{who} removed people from the provisioned group {name}",
    "scim_token.created": "{who} created the SCIM token {name}",
    "scim_token.revoked": "{who} revoked the SCIM token {name}",
    "slack_link.created": "{who} linked the Slack account {name}",
    "slack_link.deleted": "{who} unlinked the Slack account {name} from {member}",
    "scim_user.deactivated": "{who} deactivated the provisioned person {name}",
    "scim_user.forgotten": "{who} forgot the provisioned person {name}",
    "scim_user.reactivated": "{who} reactivated the provisioned person {name}",
    "tenant.created": "{who} created the tenant {name}",
    "workspace.archived": "{who} archived the workspace {name}",
    "workspace.created": "{who} created the workspace {name}",
    "workspace.renamed": "{who} renamed the workspace {from} to {to}",
    "workspace.unarchived": "{who} brought the workspace {name} back from the archive",
    "workspace.updated": "{who} changed the workspace {name}",
    # Accounts
    "mfa.enrolled": "{who} set up a second factor",
    "mfa.recovery_codes_renewed": "{who} made new recovery codes",
    "mfa.removed": "{who} removed the second factor of {name}",
    "session.app_allowed": "{who} let an app sign in for them",
    "session.ended": "{who} ended a sign-in of {name}",
    "session.failed": "Someone failed to sign in as {name}",
    "session.started": "{who} signed in",
    "session.throttled": "Attempts for {name} were slowed, after too many",
    "session.token_reused": "A used sign-in token of {name} was presented again, so that sign-in was ended",
    "user.closed": "{who} closed the account of {name}",
    "user.closing": "{who} asked to close their account",
    "user.email_verified": "{who} verified their email address",
    "user.kept": "{who} chose to keep their account",
    "user.password_changed": "{who} changed their password",
    "user.password_reset": "{who} reset the password of {name}",
    "user.reset_requested": "A link to reset the password of {name} was asked for",
    "user.sso_connected": "{who} connected their account to single sign-on",
    "user.sso_disconnected": "{who} disconnected {name} from single sign-on",
    "user.sso_groups_missing": "The identity provider sent no groups for {name}",
    "user.taken_over": "{who} proved their address, and took over its account",
    "user.updated": "{who} changed the account of {name}",
    "user.verification_requested": "{who} asked for a link to verify their email address",
    # Records
    "content.read": "{who} read someone else's content",
    "content.searched": "{who} searched other people's content",
    "delivery.sent_again": "{who} sent a delivery again",
    "erasure.finished": "{who} finished erasing the content of {name}",
    "erasure.requested": "{who} asked to erase the content of {name}",
    "evidence.exported": "{who} exported evidence",
    "export.audit": "{who} exported the audit",
    "export.costs": "{who} exported costs",
    "export.runs": "{who} exported runs",
    "export.steps": "{who} exported the steps of runs",
    "keys.rotated": "{who} rotated the instance's encryption and signing keys",
    "memory.erased": "{who} erased agents' notes about {name}",
    "report.exported": "{who} exported a signed report",
    "seal.restarted": "{who} started a new log of sealed records",
    "siem_stream.resent": "{who} sent events to the SIEM stream {name} again",
}


def has_word(text: str, word: str) -> bool:
    """Whether one of the text's words begins with `word`, in any case. Blanks are not words."""
    return any(one.startswith(word.lower()) for one in _words_of(text))


@cache
def _words_of(text: str) -> list[str]:
    words = re.findall(r"[\w'-]+", re.sub(r"\{\w+\}", " ", text).lower())
    return [*words, *(part for word in words if "-" in word for part in word.split("-"))]


def actions_with(word: str) -> list[str]:
    """The actions whose sentence has the word."""
    return [action for action, sentence in SENTENCES.items() if has_word(sentence, word)]
