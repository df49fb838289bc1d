"""The dashboard's pages. Each is a plain function of the request, and runs in a thread."""
