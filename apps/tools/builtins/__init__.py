"""The functions that ship with the product."""
