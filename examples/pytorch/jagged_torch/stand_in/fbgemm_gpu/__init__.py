"""jagged_torch, under the name that TorchRec imports."""

import sys

from jagged_torch.namespace import fill

fill(sys.modules[__name__])
