"""The GIF format."""
