"""Result output: text, annotated images and videos, and label files."""
