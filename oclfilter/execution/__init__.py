"""Runs a graph on a device: lowering, tiling, device selection and tuning."""
