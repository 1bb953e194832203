"""Makes a fit on a GPU as exact and as repeatable as one on a CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def computing_on(device: torch.device) -> Iterator[None]:
    """Make new tensors on the device meanwhile. The process's own settings come back afterwards."""
    with ExitStack() as restore:
        # The device's context costs every torch call some time, which a CPU need not pay.
        if device.type != "cpu":
            restore.enter_context(device)
            # A GPU otherwise adds up gradients in any order, and a seed would not fix the model.
            restore.callback(
                torch.use_deterministic_algorithms,
                torch.are_deterministic_algorithms_enabled(),
                warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            )
            torch.use_deterministic_algorithms(True)
            # cuDNN would round an LSTM's products to three digits, and serving does not.
            restore.enter_context(
                torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            )
        yield
