"""Events that are written with a change, and delivered at least once after it is committed."""
