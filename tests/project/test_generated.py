"""The stubs and the reference follow the operators, and serve a user's type checker."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]

USERS_SCRIPT = """\
from batonpipe import DataNode, fn, ops, types

jpegs, labels = fn.readers.file(file_root="photos", random_shuffle=True, initial_fill=8)
images: DataNode = fn.decoders.image(jpegs, device="mixed", output_type=types.GRAY)
images = fn.resize(images, size=[3, 4], interp_type=types.INTERP_NN)
images = fn.crop_mirror_normalize(images, mirror=fn.coin_flip(), output_dtype=types.FLOAT)
left, right = fn.flip([images, images], vertical=1)
images = ops.Compose([ops.Flip(), ops.Crop(crop=(2, 2))])(ops.ImageDecoder()(jpegs))
images = ops.Flip(device="gpu")(images, horizontal=ops.random.CoinFlip(probability=0.1)())
fn.resize(jpegs, sise=3)  # wrong
fn.random.normal(mean="high")  # wrong
fn.resize(jpegs, antialias=jpegs)  # wrong
fn.readers.nothing()  # wrong
ops.readers.File(file_root=3)  # wrong
text: str = ops.Flip()(jpegs)  # wrong
"""


def test_the_generated_files_are_up_to_date():
    command = [sys.executable, ROOT / "tools/generate.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_type_checker_finds_the_mistakes_in_a_script_and_no_others(tmp_path):
    (script := tmp_path / "script.py").write_text(USERS_SCRIPT)
    command = [sys.executable, "-m", "mypy", script]  # From the root, it shares mypy's cache.
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    wrong = {n for n, line in enumerate(USERS_SCRIPT.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"script.py:(\d+): error", output))) == wrong, output
