"""Image metadata: parsing, updating it to match the output, and removing embedded thumbnails."""
