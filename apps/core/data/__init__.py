"""Reading, writing and cleaning JSON, YAML, text and money."""
