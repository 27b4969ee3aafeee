"""Who may see, run and edit which subjects and runs."""
