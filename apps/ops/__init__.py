"""Keeps an instance running: health, migrations and the clock."""
