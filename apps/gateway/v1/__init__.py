"""/v1: OpenAI's and Anthropic's protocols."""
