"""Finding matches in a text that arrives in pieces."""
