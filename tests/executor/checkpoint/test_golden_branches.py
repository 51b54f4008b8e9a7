"""A stored pipeline with conditionals, and its checkpoint, go on with the same values."""

import json
from pathlib import Path

from batonpipe import Pipeline

GOLDEN = Path(__file__).parents[2] / "golden"


def test_stored_branches_continue_with_the_same_values():
    stored = GOLDEN / "conditionals" / "v1.pipeline"
    with Pipeline.deserialize(filename=stored, checkpoint=stored.with_suffix(".ckpt")) as pipe:
        found = [[batch.as_array().tolist() for batch in pipe.run()] for _ in range(2)]
    assert found == json.loads(stored.with_suffix(".json").read_text())
