"""The admin listener: health, metrics and the dashboard."""
