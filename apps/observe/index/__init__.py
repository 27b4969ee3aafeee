"""The index by which runs are searched and sorted. The clock writes it. See docs/design/run-index.md."""
