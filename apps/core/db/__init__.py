"""Database backends, compiled queries, locks, leases and outage handling."""
