"""What every app needs: ids, errors, JSON, redaction, the keyring, the scope, leases and the loop."""
