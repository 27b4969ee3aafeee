"""/api/v1. Views parse a request, call a service function of a lower app, and serialize its result."""
