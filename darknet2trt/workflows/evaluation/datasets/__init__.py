"""Read labeled images in the layouts that labeling tools export."""
