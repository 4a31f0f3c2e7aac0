"""nvImageCodec on the card: its CPU back end decodes, and the pixels land as a stream's work."""

from unittest import mock

import numpy as np

from opwire_kernels.devices.cuda import nvimgcodec


def decoding_on(card):
    class Decoder(nvimgcodec.JpegDecoder):
        def __init__(self, index):
            super().__init__(None)

        def decode(self, file, size, pixels, stream):
            interface = pixels.__cuda_array_interface__
            (address, _), decoded = interface["data"], np.empty(interface["shape"], np.uint8)
            if not super().decode(file, size, decoded):
                return False

            def land():
                np.copyto(card.memory.view(address, decoded.size), decoded.ravel())

            with card.call("nvjpegDecode"):
                card.enqueue(stream, land)
            return True

    return mock.patch.object(nvimgcodec, "JpegDecoder", Decoder)
