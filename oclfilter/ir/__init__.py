"""The intermediate representation: operations, graphs, types and the kernel interface."""
