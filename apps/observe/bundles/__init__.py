"""Evidence bundles. `layout` and `verifying` load without Django."""
