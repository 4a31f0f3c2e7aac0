"""Where the elements of an image batch are stored."""

from dataclasses import dataclass

from opwire_kernels.checks import require_axes, require_choice, require_filled
from opwire_kernels.errors import RejectedError
from opwire_kernels.tensors import Array, Shape, TensorSpec


@dataclass(frozen=True)
class Layout:
    name: str
    axes: tuple[str, ...]
    pack: int = 1

    def shape(self, batch: int, channels: int, height: int, width: int) -> Shape:
        lengths = {"N": batch, "H": height, "W": width, str(self.pack): self.pack}
        return tuple(lengths.get(axis, channels // self.pack) for axis in self.axes)

    def dimensions(self, shape: Shape) -> tuple[int, int, int, int]:
        """(N, C, H, W) of a tensor stored in this layout."""
        batch, groups, height, width = (shape[axis] for axis in self._order[:4])
        return batch, groups * self.pack, height, width

    def check(self, name: str, tensor: TensorSpec) -> tuple[int, int, int, int]:
        """(N, C, H, W) of an argument, if its shape suits this layout."""
        require_axes(name, tensor, self.axes)
        if self.pack > 1 and tensor.shape[-1] != self.pack:
            raise RejectedError(
                f"{name} has shape {tensor.shape}; in layout {self.name} it must be "
                f"[{', '.join(self.axes)}]"
            )
        require_filled(name, tensor.shape)
        return self.dimensions(tensor.shape)

    def to_nchw(self, array: Array) -> Array:
        ordered = array.transpose(self._order)
        if self.pack > 1:
            ordered = ordered.transpose(0, 1, 4, 2, 3)
        return ordered.reshape(self.dimensions(array.shape))

    def from_nchw(self, array: Array) -> Array:
        batch, channels, height, width = array.shape
        if self.pack > 1:
            packed = array.reshape(batch, channels // self.pack, self.pack, height, width)
            array = packed.transpose(0, 1, 3, 4, 2)
        return array.transpose([self._order.index(axis) for axis in range(array.ndim)]).copy()

    @property
    def _order(self) -> tuple[int, ...]:
        """Positions of the batch, channel, height and width axes, then of the pack's."""
        initials = [axis[0] for axis in self.axes]
        return (*(initials.index(initial) for initial in "NCHW"), *range(4, len(initials)))


LAYOUTS = {
    layout.name: layout
    for layout in (
        Layout("NCHW", ("N", "C", "H", "W")),
        Layout("NHWC", ("N", "H", "W", "C")),
        Layout("NCHW4", ("N", "C/4", "H", "W", "4"), pack=4),
        Layout("NCHW44", ("N", "C/4", "H", "W", "4"), pack=4),
        Layout("NCHW88", ("N", "C/8", "H", "W", "8"), pack=8),
        Layout("NHWCD4", ("N", "H", "C/4", "W", "4"), pack=4),
    )
}


def find_layout(name: str, value: str, allowed: tuple[str, ...] = tuple(LAYOUTS)) -> Layout:
    require_choice(name, value, allowed)
    return LAYOUTS[value]
