"""Real processes under faults. `make chaos` is the long run, and the tests here are the short ones."""
