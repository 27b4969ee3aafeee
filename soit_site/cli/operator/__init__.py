"""Commands for the operator, which run on the server or offline."""
