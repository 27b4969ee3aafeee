"""One file that describes a workspace: reading it, applying it and exporting it."""
