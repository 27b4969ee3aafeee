"""Providers, models and their prices."""
