"""Real coding agents, run through ibexd against a scripted model."""
