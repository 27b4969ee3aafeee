"""/console/, the builders' pages."""
