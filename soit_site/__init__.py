"""Settings, routes, and the processes that SOIT runs as."""
