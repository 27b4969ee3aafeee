"""Turns records into what a template draws."""
