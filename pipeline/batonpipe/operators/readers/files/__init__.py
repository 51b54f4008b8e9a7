"""Whole files, from class folders and from lists. Other readers share its names and labels."""
