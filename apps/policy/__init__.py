"""Rules, limits, budgets, holds and content safety: what they are, and how each judges a call."""
