"""`batonpipe check` lists exactly the files that would fail."""

import json
import shutil

import pytest

from support.terminal import ESCAPED, HOSTILE, refusal, run, script

SHARDED = """
@pipeline_def(batch_size=4, max_skipped=1, on_error="replace")
def f(root, side=1):
    print("chatter")
    order = dict(random_shuffle=True, num_shards=2, samples_per_epoch=4)
    images = fn.decoders.image(fn.readers.file(file_root=root, **order)[0])
    return fn.crop(images, crop=(side, side))
"""


@pytest.fixture
def folder(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "photos")


def listed(*words):
    result = run("check", *words, "--json")
    found = json.loads(result.stdout)
    assert found["complete"] and result.exit_code == bool(found["bad"])
    return [each["file"] for each in found["bad"]], found["checked"]


def test_a_clean_folder_passes(photos):
    result = run("check", photos)
    assert (result.exit_code, result.stdout) == (0, "0 of 10 samples would fail.\n")
    assert result.stderr == "Checking 10 samples\n"


def test_each_bad_file_comes_with_its_reason_and_its_name_stays_text(folder):
    cut = folder / "class0/0001.jpg"
    cut.write_bytes(cut.read_bytes()[:-200])
    (folder / "class1" / f"{HOSTILE}.jpg").write_text("<html>")
    (folder / "class2/gone.jpg").symlink_to("nowhere")
    result = run("check", folder)
    _, _, first, second, third, _, summary = result.stdout.splitlines()
    assert (result.exit_code, summary) == (1, "3 of 12 samples would fail.")
    assert first.startswith(str(cut)) and "decoders.image" in first
    assert ESCAPED in second and "<html>" in second and "on_error" not in second
    assert "gone.jpg" in third and "readers.file" in third
    assert listed(folder)[0][1] == str(folder / "class1" / f"{HOSTILE}.jpg")
    assert listed(folder, "--decode=none")[0] == [str(folder / "class2/gone.jpg")]
    assert listed(folder, "--filter=000[01].*") == ([str(cut)], 2)
    assert listed(folder, "--limit=1") == ([], 1)


@pytest.mark.parametrize("good", [[], [77]])
def test_all_are_listed_when_nearly_all_are_bad(good, photos, tmp_path):
    names = ["class0/0000.jpg" if n in good else f"{n}.jpg" for n in range(203)]
    (tmp_path / "list.txt").write_text("".join(f"{name} 0\n" for name in names))
    expected = [str(photos / name) for name in names if "/" not in name]
    assert listed(tmp_path / "list.txt", "--root", photos) == (expected, 203)


def test_a_pipeline_meets_every_file_whatever_its_shards_and_sampling(folder, tmp_path):
    target = script(tmp_path, SHARDED)
    assert listed(target, folder) == ([], 10)
    files, _ = listed(target, folder, "side=41", "num_threads=0")
    assert [name[-8:-4] for name in files] == ["0000", "0005", "0006"]  # A side of 40 pixels.
    assert len(listed(target, folder, "99")[0]) == 10


def test_the_longest_reader_and_all_parts_of_a_mix_are_covered(photos, tmp_path):
    body = """
def f(root):
    def read(*names): return fn.readers.file(file_root=root, files=names)
    good = "class0/0000.jpg"
    mixed = fn.readers.mix(read(good, "a"), read(good, good, "b"), weights=[99, 1])
    return read(good, "c")[0], mixed[0]
"""
    files, checked = listed(script(tmp_path, body), photos, "batch_size=2")
    assert ([name[-1] for name in files], checked) == (["a", "c", "b"], 5)


def test_a_graph_on_the_gpu_gets_past_wholly_bad_batches(gpu, folder, tmp_path):
    for path in folder.glob("class[01]/*"):
        path.write_text("junk")
    body = "def f(root): return fn.decoders.image(fn.readers.file(file_root=root)[0]).gpu()"
    assert len(listed(script(tmp_path, body), folder, "batch_size=2")[0]) == 7


def test_a_source_is_checked_up_to_a_limit(tmp_path):
    body = """
def item(info):
    if info.idx_in_epoch == 11: raise StopIteration
    return np.int32(1 // (info.idx_in_epoch not in (2, 3, 5)))
def f(): return fn.external_source(item, batch=False)
"""
    target = script(tmp_path, body)
    assert "--limit" in refusal("check", target)
    result = run("check", target, "batch_size=2", "--limit=100")
    assert [line[:8] for line in result.stdout.splitlines()[2:5]] == [
        f"sample {n}" for n in (2, 3, 5)
    ]
    assert "3 of 10 samples" in result.stdout


@pytest.mark.parametrize("fault, status", [("MemoryError", 2), ("KeyboardInterrupt", 130)])
def test_a_check_that_stops_keeps_its_findings_and_never_passes(fault, status, tmp_path):
    body = f"""
class Items:
    def __len__(self): return 9
    def __getitem__(self, n):
        if n in (1, 5): raise ValueError("odd") if n == 1 else {fault}
        return n
def f(): return fn.readers.dataset(Items())
"""
    result = run("check", script(tmp_path, body), "batch_size=2", "num_threads=0")
    assert result.exit_code == status
    assert "Items[1]" in result.stdout and "1 of the first 4 samples" in result.stdout


def test_a_url_may_be_a_folder_or_a_list(photos):
    system = pytest.importorskip("fsspec").filesystem("memory")
    good = (photos / "class0/0000.jpg").read_bytes()
    system.pipe({"/checked/a/0.jpg": good, "/checked/a/1.jpg": b"", "/checked/l": b"a/1.jpg 0"})
    assert listed("memory://checked") == (["memory://checked/a/1.jpg"], 2)
    assert listed("memory://checked/l") == (["memory://checked/a/1.jpg"], 1)
    system.rm("/checked", recursive=True)


def test_bad_input_gets_one_line(photos, tmp_path):
    assert ESCAPED in refusal("check", HOSTILE)
    assert "no file in" in refusal("check", tmp_path)
    assert "0000.jpg" in refusal("check", photos / "class0/0000.jpg")
    assert ESCAPED in refusal("check", photos, HOSTILE)
    assert "--root" in refusal("check", photos, "--root", photos)
    assert "--help" in refusal("check", photos, "--limit=0")
    assert "--help" in refusal("chekc")
    (tmp_path / "instances.json").write_text("{}")
    assert "COCO" in refusal("check", tmp_path / "instances.json")
    assert ":function" in refusal("check", __file__)
