"""Converts a LiteLLM proxy's configuration into a manifest. It loads neither Django nor LiteLLM."""
