"""Each workspace's Merkle log. `merkle` and `notes` load without Django, for checking bundles offline."""
