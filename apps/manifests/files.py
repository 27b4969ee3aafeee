"""A manifest's file, read and written."""

from apps.core.yaml_files import read, write

__all__ = ["read", "write"]
