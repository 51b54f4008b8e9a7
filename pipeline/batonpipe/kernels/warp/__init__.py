"""Affine warps of images and points, and pasting and masking of regions."""
