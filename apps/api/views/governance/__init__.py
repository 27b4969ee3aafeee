"""What owners decide and auditors check."""
