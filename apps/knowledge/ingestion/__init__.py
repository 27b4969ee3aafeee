"""The runs that parse, embed and index documents."""
