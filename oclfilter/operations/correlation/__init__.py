"""Correlation with a matrix: arithmetic, reference implementation and kernel variants."""
