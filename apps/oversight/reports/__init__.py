"""Signed reports of a period, for auditors. `observe.bundles.verifier` checks them."""
