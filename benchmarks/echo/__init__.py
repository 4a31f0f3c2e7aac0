"""Ways to send an array to a server and get it back. Each module has `connect(address)`."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Echo: TypeAlias = Callable[[Bytes], Bytes]
