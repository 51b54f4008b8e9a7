"""Turns a graph into a plan, which is the list of stages that every iteration passes through."""
