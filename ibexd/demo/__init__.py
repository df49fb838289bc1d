"""`ibexd demo`: the real daemon between a scripted model and a client, all on loopback."""
