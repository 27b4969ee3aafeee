"""The views of /api/v1, by resource."""
