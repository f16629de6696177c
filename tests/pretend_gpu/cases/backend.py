"""A torch device that computes on the CPU and keeps CUDA's rules.

Its tensors are ordinary ones of torch's spare backend, PrivateUse1, and each has its numbers in a CPU
storage. As CUDA does, it refuses mixed devices, another device's generator and `.numpy()`, and it rounds
the factors of a matrix product to TF32 if the program allows that. Installing it cannot be undone.
"""

import warnings
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial

import torch
from torch import Tensor
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "pretend"
CPU = torch.device("cpu")
aten = torch.ops.aten

_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_CpuGenerator = torch.Generator
_COPIES = {"copy_", "_to_copy"}
_TAKE_CPU_INDICES = {"index", "index_put_", "_index_put_impl_"}
ALLOCATIONS = {"empty", "empty_strided"}
_PRODUCTS = {"mm", "bmm", "addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm", "addbmm_"}
# The host needs a number from these: the result itself, its size, or whether the method failed.
_WAITS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "unique_dim", "bincount"}
_WAITS |= {"unique_consecutive", "_linalg_check_errors", "_linalg_eigh", "_linalg_svd"}
# torch would build these from several kernels, which is slow and would be miscounted.
_WHOLE = ["copy_", "_to_copy", "clone", "_linalg_check_errors", "convolution", "convolution_backward"]

_libraries = []  # their kernels last as long as they do


@dataclass
class Work:
    """Kernels launched, the host's waits for the device (a copy either way is one), and TF32 products."""

    kernels: int = 0
    waits: int = 0
    rounded: int = 0


_done = Work()


@contextmanager
def counting():
    """Yields the `Work` of the block, which is filled in when that ends."""
    work, before = Work(), asdict(_done)
    yield work
    for name, count in before.items():
        setattr(work, name, getattr(_done, name) - count)


class _AnyGenerator(type(_CpuGenerator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _CpuGenerator)


class Generator(_CpuGenerator, metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`, which a backend in Python cannot supply."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls) if str(device).startswith(NAME) else _CpuGenerator(device)

    def __init__(self, device):
        self.stream = _CpuGenerator()

    @property
    def device(self):
        return torch.device(NAME, 0)

    def manual_seed(self, seed):
        self.stream.manual_seed(seed)
        return self

    def get_state(self):
        return self.stream.get_state()

    def set_state(self, state):
        self.stream.set_state(state)
        return self


class _Module(_DummyBackendModule):
    """`torch.pretend`, the counterpart of `torch.cuda`."""

    default_generator = Generator(NAME)

    def synchronize(self, device=None):
        _done.waits += 1

    def manual_seed_all(self, seed):
        self.default_generator.manual_seed(seed)

    def get_rng_state(self, device=None):
        return self.default_generator.get_state()

    def set_rng_state(self, state, device=None):
        self.default_generator.set_state(state)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


def install():
    _setup_privateuseone_for_python_backend(NAME, _Module())
    torch.autograd.set_multithreading_enabled(False)  # the thread of a backend in Python aborts at exit
    torch.Generator = Generator
    torch.accelerator.synchronize = torch.pretend.synchronize
    torch.UntypedStorage.clone = _cloned
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    for name in torch._C._dispatch_get_all_op_names():
        space, _, name = name.partition("::")
        if space == "aten" and (name in _WHOLE or _has_kernel(name, "CPU")):
            packet, _, overload = name.partition(".")
            op = getattr(getattr(aten, packet), overload or "default")
            only_describes = op.is_view or packet == "set_"
            library.impl(op, partial(_describe, op) if only_describes else _kernel(op, packet), "PrivateUse1")
            if _is_random(op):
                with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
                    draw = partial(_draw_on_cpu, torch.library.get_kernel(op, "CPU"))
                    library.impl(op, draw, "CPU", with_keyset=True)
    library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")


def _has_kernel(name, key):
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key)


def _is_random(op):
    return any(argument.name == "generator" for argument in op._schema.arguments)


def _draw_on_cpu(kernel, keys, *args, **kwargs):
    if any(type(value) is Generator for value in (*args, *kwargs.values())):
        raise RuntimeError(f"Expected a 'cpu' device type for generator but found '{NAME}'")
    return kernel.call_boxed(keys, *args, **kwargs)


def _describe(op, *args, **kwargs):
    """An operation that touches no numbers, for which the CPU's code serves any device."""
    return op.redispatch(_CPU_KERNEL, *args, **kwargs)


def _kernel(op, name):
    arguments = op._schema.arguments
    written = [(i, a.name) for i, a in enumerate(arguments) if a.alias_info and a.alias_info.is_write]
    is_random = _is_random(op)
    takes_numbers = torch._C._should_allow_numbers_as_tensors(name)
    tensors = [] if takes_numbers else [i for i, a in enumerate(arguments) if str(a.type) == "Tensor"]
    is_elementwise = torch.Tag.pointwise in op.tags or name in ("fill_", "masked_fill_", "index_fill_")

    def kernel(*args, **kwargs):
        twins = {}
        host_args, host_kwargs = _lowered(args, twins), {k: _lowered(v, twins) for k, v in kwargs.items()}
        strangers = [twin for twin, original in twins.items() if twin is original]
        outputs = [args[i] if i < len(args) else kwargs.get(key) for i, key in written]
        leaves = name == "_to_copy" and (kwargs.get("device") or args[0].device).type == "cpu"
        if strangers and name not in _COPIES:
            _check_strangers(name, args, strangers, outputs, is_elementwise)
        for i in tensors:
            if i < len(args) and type(args[i]) in (int, float):  # torch unwraps the 2 of `x % 2` on its way
                host_args[i] = torch.tensor(args[i], dtype=torch.result_type(*host_args[:2]), device=CPU)
        if is_random and arguments[-1].kwarg_only:
            host_kwargs["generator"] = _stream_of(kwargs.get("generator"))
        elif is_random:
            host_args[len(arguments) - 1 :] = [_stream_of(*args[len(arguments) - 1 :])]
        if is_rounded(name, args):
            host_args[-2:] = map(_as_tf32, host_args[-2:])
            _done.rounded += 1
        _done.kernels += name not in ALLOCATIONS
        _done.waits += leaves or _waits(name, args, strangers)

        result = op(*host_args, **host_kwargs)
        if outputs:
            for twin, original in twins.items():
                if twin.shape != original.shape:  # it was resized
                    _point_at(original, twin)
        return result if leaves else _lifted(result, twins)

    return kernel


def _lowered(value, twins):
    """`value` as the CPU's kernel takes it. `twins` notes the tensor that each CPU tensor stands for."""
    if isinstance(value, Tensor):
        twin = value if value.is_cpu else _on_host(value)
        twins[twin] = value
        return twin
    if isinstance(value, list | tuple):
        return [_lowered(item, twins) for item in value]
    return CPU if isinstance(value, torch.device) else value


def _lifted(value, twins):
    if isinstance(value, Tensor):
        return twins[value] if value in twins else _on_device(value)
    return type(value)(_lifted(item, twins) for item in value) if isinstance(value, list | tuple) else value


def _check_strangers(name, args, strangers, outputs, is_elementwise):
    """CUDA takes CPU tensors only as indices, or as single numbers that an elementwise kernel reads."""
    if name in _TAKE_CPU_INDICES:
        values = args[2:3]
        allowed = not args[0].is_cpu and not any(value.is_cpu and value.ndim for value in values)
    else:
        is_written = any(stranger is output for stranger in strangers for output in outputs)
        allowed = is_elementwise and not is_written and not any(stranger.ndim for stranger in strangers)
    if not allowed:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but found {NAME}:0 and cpu in {name}"
        )


def _stream_of(generator=None):
    if generator is not None and type(generator) is not Generator:
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
    return (generator or _Module.default_generator).stream


def _waits(name, args, strangers):
    if name in _TAKE_CPU_INDICES:
        is_masked = any(index is not None and index.dtype == torch.bool for index in args[1])
        fills = name != "index" and args[2].is_cpu and len(args[1]) == 1
        return (is_masked and not fills) or any(stranger.ndim for stranger in strangers)
    return name in _WAITS or (name in _COPIES and bool(strangers))


def is_rounded(name, args):
    allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    return allows_tf32 and name in _PRODUCTS and args[0].dtype == torch.float32


def _as_tf32(factor):
    """With 10 bits of float32's 23 after the point."""
    return ((factor.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    """torch expects this kernel of every accelerator, and has none for the CPU."""
    gates = input_gates + hidden_gates + (0 if input_bias is None else input_bias + hidden_bias)
    admit, keep, candidate, emit = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _cloned(storage):
    """For `copy.deepcopy`. torch's own method needs an allocator, which a backend in Python lacks."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).clone().untyped_storage()


def _on_host(tensor):
    """A CPU tensor over the same numbers."""
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype, device=CPU).set_(tensor.untyped_storage().host, *layout)


def _on_device(host):
    return _point_at(torch._C._acc.create_empty_tensor((0,), host.dtype), host)


def _point_at(tensor, host):
    numbers = host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        numbers.data_ptr(), tensor.device, numbers.nbytes()
    )
    storage.host = numbers
    layout = host.storage_offset(), host.shape, host.stride()
    _describe(aten.set_.source_Storage_storage_offset, tensor, storage, *layout)
    return tensor
