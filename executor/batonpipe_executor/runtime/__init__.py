"""Runs a plan. `executor` has the loop, and `run_stage` takes one iteration through the stages."""
