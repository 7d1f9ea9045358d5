"""The kernel variants of convolution layers."""
