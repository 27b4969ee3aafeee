"""Entry points for agents built outside SOIT: plain ASGI, in front of Django's request stack."""
