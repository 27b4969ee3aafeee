"""AG-UI. One of our runs may span several of its runs, each of which ends where a person is needed."""
