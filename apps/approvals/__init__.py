"""People's decisions on calls that a rule holds back."""
