"""Writes the stubs and pages that follow from the operators. With --check, lists those that differ.

The list of lacking operators is left as it is where DALI is not installed.
"""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

import pages
import stubs
from schemas import all_schemas

ROOT = Path(__file__).parents[1]


def formatted(name: str, text: str) -> str:
    for command in (["check", "--quiet", "--fix-only", "--select", "I,F401"], ["format"]):
        arguments = [sys.executable, "-m", "ruff", *command, "--stdin-filename", name]
        text = subprocess.check_output(arguments, input=text, cwd=ROOT, encoding="utf-8")
    return text


def generate() -> dict[str, str]:
    schemas = all_schemas()
    files = {"docs/reference.md": pages.reference(schemas)}
    for module, text in (("fn", stubs.fn_stub(schemas)), ("ops", stubs.ops_stub(schemas))):
        name = f"pipeline/batonpipe/{module}.pyi"
        files[name] = formatted(name, text)
    try:
        dali = importlib.import_module("nvidia.dali")
    except ImportError:
        return files
    porting = (ROOT / "docs/porting.md").read_text("utf-8")
    if pages.BEGIN not in porting or pages.END not in porting:
        sys.exit(f"docs/porting.md needs the lines {pages.BEGIN} and {pages.END}.")
    before, after = porting.partition(pages.BEGIN)[0], porting.partition(pages.END)[2]
    return files | {"docs/porting.md": before + pages.lacking(dali) + after}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail on drift")
    only_checks, stale = parser.parse_args().check, []
    for name, text in generate().items():
        path = ROOT / name
        if not path.exists() or path.read_text("utf-8") != text:
            stale.append(name)
            if not only_checks:
                path.write_text(text, "utf-8", newline="\n")
    if stale and only_checks:
        sys.exit(f"Out of date: {', '.join(stale)}. Run `make generate`.")


if __name__ == "__main__":
    main()
