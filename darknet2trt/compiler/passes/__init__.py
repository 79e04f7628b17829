"""Graph-to-Graph transformations. `compiler.pipeline` selects and orders them."""
