"""Devices, buffers and launches. Has no knowledge of filters."""
