"""The AG-UI entry point. One SOIT run may span several AG-UI runs, each ending where a person is needed."""
