"""Reads runs, calls and approvals as one reader may see them."""
