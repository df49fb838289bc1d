"""A seeded storm of bad clients, bad upstreams, reloads and killed workers, on loopback."""
