"""Evaluate detections against labeled images, with COCO's mAP."""
