"""The figures of the home page. They come from tallies, so their cost does not grow with the ledger."""
