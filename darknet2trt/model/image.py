"""The type of an image in host memory."""

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""Shape (height, width, 3) for RGB, (height, width, 4) for RGBA, or (height, width) for gray."""
