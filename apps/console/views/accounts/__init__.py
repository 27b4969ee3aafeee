"""The pages about a person's own account."""
