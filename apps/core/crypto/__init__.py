"""Encryption, signatures and random tokens."""
