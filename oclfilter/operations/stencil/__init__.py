"""The base of operations that define only a pixel function, and use the generic stencil kernel."""
