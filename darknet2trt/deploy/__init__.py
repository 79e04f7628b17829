"""Export of models and engines to other inference frameworks and servers."""
