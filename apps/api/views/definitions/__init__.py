"""What builders define, and the routes that run it."""
