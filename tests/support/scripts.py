"""Runs a training script in a process that was forked after torch was imported."""

import os
import runpy
import sys

import torch


def run_script(command, environment):
    os.environ.update({name: str(value) for name, value in environment.items()})
    if threads := environment.get("OMP_NUM_THREADS"):
        torch.set_num_threads(threads)  # It read the variable when it was imported.
    sys.argv[:] = command
    sys.path.insert(0, os.path.dirname(command[0]))
    runpy.run_path(command[0], run_name="__main__")
