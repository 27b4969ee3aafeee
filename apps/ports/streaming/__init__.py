"""Passes streamed answers on to callers and watchers, without secrets or unsafe content."""
