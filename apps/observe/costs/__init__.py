"""Chargeback: what costs add up to by their stamps, and monthly statements."""
