"""Each API as a declaration: where its text, copies, offsets and opaque fields stand."""
