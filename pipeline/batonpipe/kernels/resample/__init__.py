"""Resizing of images and volumes, fused with the mirroring and normalising that follow it."""
