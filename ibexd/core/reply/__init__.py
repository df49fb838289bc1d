"""Guarding a reply: events go in, and come out in order once their text is decided."""
