"""Skills: instructions that a model loads when it asks for them."""
