"""Configuration files: their typed tables, and how they become running agents."""
