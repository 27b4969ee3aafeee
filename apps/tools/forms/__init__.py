"""The forms of the admin and the console for tools, servers and skills."""

from apps.tools.forms.tools import ToolForm

__all__ = ["ToolForm"]
