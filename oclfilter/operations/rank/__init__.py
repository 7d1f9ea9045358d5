"""Rank filters: arithmetic, reference implementation and kernel variants."""
