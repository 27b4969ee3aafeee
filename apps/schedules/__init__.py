"""What starts runs with nobody there: the clock, and signed webhooks."""
