"""Deletes content and records: by age, as soon as a run has ended, or on request."""
