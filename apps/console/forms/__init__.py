"""The console's forms, and the base classes that the portal's forms share."""
