"""Tools: what an agent or a program may do in another system."""
