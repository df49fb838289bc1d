"""Bytes to frames and back: compression, event framing and JSON, with every byte accounted for."""
