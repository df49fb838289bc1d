"""The synchronous core: bytes and text go in, what is settled comes out. It imports no Trio."""
