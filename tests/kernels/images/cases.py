import functools
import itertools

import numpy as np

from tests.support.cases import Case
from tests.support.images import file_of, noise, picture, tensors_of

BOXES = [[0.1, 0.2, 0.7, 1], [0, 0, 1, 1], [0.5, 0.5, 0.501, 0.501], [0.25, 0, 1, 0.4]]


@functools.cache
def _files():
    return tensors_of(
        [
            file_of(picture(97, 131), "jpeg", orientation=6),
            file_of(noise(23, 17, 4), "png"),
            file_of(picture(30, 41), "webp", orientation=3),
            file_of(picture(150, 64, 1), "jpeg", progressive=True),
        ]
    )


def _decode(label, **parameters):
    return Case("decode_images", label, lambda: _files() | parameters)


def _encode(kind, channels):
    arguments = {"format": kind, "quality": 70}
    return Case(
        "encode_images", f"{kind}-{channels}", lambda: arguments | {"x": noise(3, 9, 21, channels)}
    )


CASES = [
    *(
        _decode(f"{fit}-{mode}", size=size, fit=fit, mode=mode)
        for fit, (mode, size) in itertools.product(
            ("cover", "contain", "stretch"),
            {"linear": (9, 12), "nearest": 20, "lanczos4": (40, 27), "area": (13, 30)}.items(),
        )
    ),
    _decode("boxes", size=(11, 8), boxes=np.float32(BOXES), mode="cubic"),
    _decode("one-pixel", size=1),
    _decode("luma", size=16, channels=1, fit="contain", fill=9),
    _decode("alpha", size=16, channels=4, fit="contain", fill=(1, 2, 3, 4)),
    Case("image_sizes", "mixed", _files),
    *(_encode(kind, channels) for kind in ("jpeg", "png", "webp") for channels in (1, 3)),
    _encode("png", 4),
]
