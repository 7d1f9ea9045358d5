"""The decoder and encoder for each file format. `formats.io` documents their interface."""
