"""JSON Schemas for tools' arguments."""
