"""Base classes and helpers that the views share."""
