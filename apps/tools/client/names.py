import re

from apps.core.data.canonical import digest
from apps.ledger.models import CLIENT_TOOL_PREFIX

MAX_LENGTH = 128
#: Stands for a name that a model made up, and that no provider would accept.
UNKNOWN = "unknown"
# Codex tells its hooks that each of its shells is Bash.
_CODEX_SHELLS = ("exec_command", "shell", "shell_command", "local_shell")
_UNUSUAL = re.compile(r"[^A-Za-z0-9_.-]")


def usable(name: str) -> str:
    """The name as it is, if providers would accept it. Any other is made safe, and stays distinct."""
    if 0 < len(name) <= MAX_LENGTH and not _UNUSUAL.search(name):
        return name
    return f"{_UNUSUAL.sub('_', name[: MAX_LENGTH - 9])}_{digest(name)[:8]}"


def ref_of(name: str) -> str:
    return CLIENT_TOOL_PREFIX + usable(name)


def refs_on_v1(name: str) -> list[str]:
    """The refs that the gateway may have given a call to which a hook gives this name."""
    return [ref_of(one) for one in (name, *(_CODEX_SHELLS if name == "Bash" else ()))]
