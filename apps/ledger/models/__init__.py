from apps.ledger.models.calls import (
    CallInDoubt,
    Effect,
    LateAnswer,
    LateRecord,
    OpenCall,
    Question,
    Resolution,
    ToolCall,
)
from apps.ledger.models.contents import Artifact, Content
from apps.ledger.models.costs import CostEntry, Spend
from apps.ledger.models.grants import Access, Grant, GroupGrant, Level, MemberGrant, level_of
from apps.ledger.models.runs import CLIENT_TOOL_PREFIX, Feedback, Origin, Run, RunEvent, Step, StepType, Work
from apps.ledger.models.subjects import (
    ALL_KINDS,
    KINDS,
    KNOWLEDGE_BASE,
    TRIAL,
    Subject,
    SubjectVersion,
    Thread,
)

__all__ = [
    "ALL_KINDS",
    "CLIENT_TOOL_PREFIX",
    "KINDS",
    "KNOWLEDGE_BASE",
    "TRIAL",
    "Access",
    "Artifact",
    "CallInDoubt",
    "Content",
    "CostEntry",
    "Effect",
    "Feedback",
    "Grant",
    "GroupGrant",
    "LateAnswer",
    "LateRecord",
    "Level",
    "MemberGrant",
    "OpenCall",
    "Origin",
    "Question",
    "Resolution",
    "Run",
    "RunEvent",
    "Spend",
    "Step",
    "StepType",
    "Subject",
    "SubjectVersion",
    "Thread",
    "ToolCall",
    "Work",
    "level_of",
]
