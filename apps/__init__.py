"""The Django apps. docs/design/architecture.md gives the order in which they may import each other."""
