"""Python functions as tools, and those that ship with SOIT."""
