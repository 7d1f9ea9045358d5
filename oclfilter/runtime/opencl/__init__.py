"""The OpenCL runtime."""
