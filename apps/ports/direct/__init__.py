"""Direct calls, which an outside program makes itself. Each is a one-step run, leased by the web process."""
