"""Kernel source, build options and launch geometry that operations share. Needs no device."""
