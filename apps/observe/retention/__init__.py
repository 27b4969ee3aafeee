"""Takes away content and records: by age, once a run has ended, or on request."""
