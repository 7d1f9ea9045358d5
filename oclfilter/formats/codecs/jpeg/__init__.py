"""The JPEG format."""
