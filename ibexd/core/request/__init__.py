"""What happens to a request on its way up: model names, forced replies, seals and masking."""
