"""Image decoding and encoding. The entry point is `reader`."""
