"""What a run measures, and for how long."""

import dataclasses
import re
from dataclasses import dataclass

from benchmarks.timing import Effort
from opwire_kernels.tensors import Shape

MIB = 1 << 20


@dataclass(frozen=True)
class Sizes:
    deformable: tuple[Shape, ...] = ((2, 64, 56, 56), (8, 256, 64, 64), (1, 64, 180, 320))
    frame: Shape = (1080, 1920, 3)
    thumbnail: tuple[int, int] = (224, 224)
    features: Shape = (8, 64, 128, 128)
    # Even its smaller tensors are 256 MiB, several times any GPU's L2 cache.
    beyond_cache: Shape = (64, 64, 128, 128)
    scores: tuple[Shape, ...] = ((4096, 32000), (8, 21, 512, 512))
    batch_conv: Shape = (32, 64, 56, 56)
    small_message: int = 64
    large_messages: tuple[int, ...] = (MIB, 16 * MIB, 256 * MIB)
    frame_message: int = 6 * MIB  # About one 1080p frame.
    photographs: tuple[tuple[int, int], ...] = ((375, 500), (1080, 1920), (3000, 4000))
    files: int = 32  # In a batch of photographs.
    logits: Shape = (1, 21, 128, 256)
    clients: int = 8
    frames_in_a_row: int = 10  # For each that is in flight.


@dataclass(frozen=True)
class Settings:
    name: str
    sizes: Sizes
    effort: Effort
    only: re.Pattern[str] = dataclasses.field(default=re.compile(""))

    @property
    def remote_effort(self) -> Effort:
        """Calls between processes vary more, and several clients need time to fall into step."""
        return self.effort.scaled(5)

    @property
    def gpu_effort(self) -> Effort:
        """Times from events vary little."""
        return self.effort.scaled(1 / 4)

    def wants(self, table: str, name: str) -> bool:
        return bool(self.only.search(f"{table}: {name}"))


FULL = Settings("full", Sizes(), Effort(min_rounds=3, max_rounds=15, seconds=1.5, turn=0.025))
QUICK = Settings(
    "quick: too short to quote, and without the largest shapes",
    Sizes(
        deformable=FULL.sizes.deformable[:1],
        scores=FULL.sizes.scores[1:],
        large_messages=FULL.sizes.large_messages[:2],
        frames_in_a_row=4,
    ),
    Effort(min_rounds=2, max_rounds=3, seconds=0.3, turn=0.01),
)


def shape_name(shape: Shape) -> str:
    return "x".join(map(str, shape))
