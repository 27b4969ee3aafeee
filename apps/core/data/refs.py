"""The ref of a tool that does not exist. Its name is what a model wrote, and so is content."""

INVENTED_TOOL = "tool:unknown:"


def without_invented_name(ref: str) -> str:
    return INVENTED_TOOL if ref.startswith(INVENTED_TOOL) else ref
