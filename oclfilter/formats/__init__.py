"""Decoding and encoding of image files, preserving sample values and metadata."""
