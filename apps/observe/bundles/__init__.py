"""Evidence bundles: signed zip files of sealed runs. `layout` and `verifier` load without Django."""
