"""INT8 calibration: compute the scales, and select the layers that stay in floating point."""
