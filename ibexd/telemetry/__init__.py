"""What leaves the daemon about its own work: metrics and traces. Never any content."""
