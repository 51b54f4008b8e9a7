"""Bounding boxes: matching them to anchors, cropping around them, and finding them in masks."""
