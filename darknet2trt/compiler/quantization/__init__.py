"""The INT8 calibration table, and the passes that apply it."""
