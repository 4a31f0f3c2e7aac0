"""JPEG decoders on their own streams, beside the compute stream."""

import numpy as np

from tests.support.images import file_of, picture

FILES = [file_of(picture(40, 50 + n, seed=n) // 3, "jpeg", orientation=n + 1) for n in range(6)]


def test_waves_reuse_their_room_only_after_the_resizes(card, lab, client, either_order):
    lab.start()
    batch = lab.client("ann").with_options(workspace_limit=32_000).decode_images(FILES, 12)
    assert card.counts["nvjpegDecode"] == len(FILES)
    assert np.abs(np.int16(batch) - client.decode_images(FILES, 12)).max() <= 1
