"""People's decisions on calls that a rule says must be approved."""
