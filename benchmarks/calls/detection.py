"""The operators on bounding boxes."""

import numpy as np

from . import Call

_rng = np.random.default_rng(0)
_centres, _halves = _rng.random((8732, 2)), 0.03 + 0.4 * _rng.random((8732, 2)) ** 4
ANCHORS = np.hstack([_centres - _halves, _centres + _halves]).clip(0, 1).ravel().tolist()
SSD = {"thresholds": [0, 0.1, 0.3, 0.5, 0.7, 0.9], "scaling": [0.3, 1], "aspect_ratio": [0.5, 2]}

CALLS = {
    "bb_flip": Call("boxes", lambda b, x: b.fn.bb_flip(x, horizontal=b.fn.random.coin_flip())),
    "bbox_paste": Call("boxes", lambda b, x: b.fn.bbox_paste(x, ratio=2.0, ltrb=True)),
    "box_encoder": Call("boxes box_labels", lambda b, *x: b.fn.box_encoder(*x, anchors=ANCHORS)),
    "random_bbox_crop": Call(
        "boxes box_labels", lambda b, *x: b.fn.random_bbox_crop(*x, num_attempts=50, **SSD)
    ),
    "ssd_random_crop": Call("photos boxes box_labels", lambda b, *x: b.fn.ssd_random_crop(*x)),
}
