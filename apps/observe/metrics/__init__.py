"""The home page's metrics. They come from rollups, so their cost does not grow with the ledger."""
