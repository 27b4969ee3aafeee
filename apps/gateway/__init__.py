"""The doors for agents that were written elsewhere. They stand in front of Django's request stack."""
