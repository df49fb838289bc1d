"""The shell around the core: sockets, deadlines, and the life of one request."""
