"""The only HTTP client, and the lists that say where it may go."""
