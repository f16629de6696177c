"""Full float32 arithmetic, whatever the calling program has allowed torch to round away.

TF32 and bfloat16 keep three digits or fewer, which widens an interval or biases a path.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_PRODUCTS = {"mm", "bmm", "mv", "addmm", "baddbmm", "addbmm", "addmv"}


@contextmanager
def full_precision() -> Iterator[None]:
    """Only this thread is affected, and with torch's default settings nothing is."""
    with ExitStack() as stack:
        if torch.is_autocast_enabled("cpu"):
            stack.enter_context(torch.autocast("cpu", enabled=False))
        if (gpu := torch.accelerator.current_accelerator()) and torch.is_autocast_enabled(gpu.type):
            stack.enter_context(torch.autocast(gpu.type, enabled=False))
        if _rounds_products("cpu") or (gpu and _rounds_products(gpu.type)):
            stack.enter_context(_ProductsInFloat64())
        yield


def _rounds_products(device_type: str) -> bool:
    library = torch.backends.mkldnn if device_type in ("cpu", "xpu") else torch.backends.cuda
    return library.matmul.fp32_precision not in ("none", "ieee")


class _ProductsInFloat64(TorchDispatchMode):
    """torch's setting belongs to the whole process, so it is left alone: it does not apply to float64.

    A dispatch mode, unlike a function mode, also sees the products that autograd makes.
    """

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            with self:  # in inference mode, `linear` and its like arrive whole
                return op.decompose(*args, **kwargs)
        is_product = name.removesuffix("_") in _PRODUCTS
        is_single = is_product and all(arg.dtype == torch.float32 for arg in args if isinstance(arg, Tensor))
        if not (is_single and _rounds_products(args[0].device.type)):
            return op(*args, **kwargs)
        target = args[0] if name.endswith("_") else kwargs.pop("out", None)
        product = op.overloadpacket(
            *(arg.double() if isinstance(arg, Tensor) else arg for arg in args), **kwargs
        )
        return product.float() if target is None else target.resize_(product.shape).copy_(product)
