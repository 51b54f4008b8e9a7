"""Writes small datasets in COCO's format."""

import json

import numpy as np

from .pictures import encode, picture

CATEGORIES = [{"id": 9, "name": "cat"}, {"id": 2, "name": "dog"}, {"id": 400, "name": "café"}]


def compress(runs):
    """COCO's string form of run lengths."""
    text = ""
    for index, run in enumerate(runs):
        value, more = run - (runs[index - 2] if index > 2 else 0), True
        while more:
            code, value = value & 31, value >> 5
            more = value != (-1 if code & 16 else 0)
            text += chr(48 + code + 32 * more)
    return text


def _annotation(rng, image, number):
    size = np.array([image["width"], image["height"]])
    start, end = np.sort(rng.random((2, 2)) * 0.98 * size, axis=0)
    end[0] = start[0] + 0.05 if number % 7 == 6 else end[0]
    # Polygons cross themselves and the image's edges, and some lie on whole pixels.
    outlines = [(rng.random((3 + n, 2)) * 1.2 - 0.1) * size for n in range(1 + number % 3)]
    mask = [outline.round(number % 2 * 2).ravel().tolist() for outline in outlines]
    if is_crowd := number % 4 == 3:
        turns = np.sort(rng.choice(size.prod(), 8 + number // 8 % 2, replace=False))
        runs = np.diff([0, *turns, size.prod()]).tolist()
        mask = {"size": size[::-1].tolist(), "counts": compress(runs) if number % 8 == 3 else runs}
    return {
        "id": number,
        "image_id": image["id"],
        "category_id": CATEGORIES[1 if is_crowd else 2 * rng.integers(2)]["id"],
        "bbox": np.round([*start, *(end - start)], 2).tolist(),
        "iscrowd": int(is_crowd),
        "segmentation": mask,
    }


def write_coco(folder, count=7):
    """Write `images/` and `instances.json`, and return the latter's content.

    Neither list is in order, and the first image has no annotation.
    """
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    images = []
    for index, number in enumerate(rng.permutation(count).tolist()):
        name, height, width = f"{index}.jpg", 30 + 3 * index, 50 - index % 9
        encode(picture(height, width, index, 3)).tofile(folder / "images" / name)
        images.append({"id": 5 + 3 * number, "file_name": name, "width": width, "height": height})
    # Every fourth is a crowd, alone in its category: DALI loses masks that share a label with one.
    owners = rng.integers(1, count, (count - 1, 4))
    owners[:, 3] = np.arange(1, count)
    annotations = [_annotation(rng, images[owner], n) for n, owner in enumerate(owners.flat)]
    content = {"annotations": annotations, "info": {}, "images": images, "categories": CATEGORIES}
    (folder / "instances.json").write_text(json.dumps(content))
    return content
