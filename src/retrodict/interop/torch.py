"""`to_torch`: a function that calls our solvers, as an operation of PyTorch's autograd."""

from collections.abc import Callable
from functools import cache, reduce, wraps
from typing import TYPE_CHECKING, Any

from ..errors import DataError
from ..transforms.cache import BoundedDict
from ..transforms.trees import TreeDef, flatten
from .bridge import Arrays, Bridge, Builder, checked, doubles, framework

if TYPE_CHECKING:
    from torch import Tensor


def to_torch(f: Callable[..., object]) -> Callable[..., Any]:
    """`f` as a function of tensors, which PyTorch's `backward` passes through.

    It runs on the CPU in float64, and its results take the arguments' type and device. A failed
    solve raises `rd.SolveError`.

    Args:
        f: NumPy code that takes and returns numbers, arrays, or tuples, lists and dicts of them.
            Wrapped in `rd.jit`, it is much faster.
    """
    torch, f = framework("torch"), checked(f)
    known: BoundedDict[Bridge] = BoundedDict()

    @wraps(f, updated=())
    def wrapped(*args: object, **kwargs: object) -> Any:
        leaves, tree = flatten((args, kwargs))
        tensors = [x for x in leaves if torch.is_tensor(x)]
        if any(x.is_complex() for x in tensors):
            raise DataError("The arguments must be real. Pass .real and .imag separately.")
        wanted = tuple(
            torch.is_grad_enabled() and torch.is_tensor(x) and x.requires_grad for x in leaves
        )
        if (bridge := known.get((tree, wanted))) is None:
            bridge = known[tree, wanted] = Bridge(f, _builder(tree, wanted))
        varied = [x for x, on in zip(leaves, wanted, strict=True) if on]
        rest = [x for x, on in zip(leaves, wanted, strict=True) if not on]
        rest = [_plain(x) if torch.is_tensor(x) else x for x in rest]
        types = [x.dtype for x in tensors if x.is_floating_point()] or [torch.get_default_dtype()]
        like = {
            "dtype": reduce(torch.promote_types, types),
            "device": tensors[0].device if tensors else None,
        }
        results = _operation().apply(bridge, tuple(rest), like, *varied)
        return bridge.structure.build(results)

    return wrapped


def _builder(tree: TreeDef, wanted: tuple[bool, ...]) -> Builder:
    def build(varied: Arrays, rest: Arrays) -> Any:
        sources = iter(rest), iter(varied)
        return tree.build([next(sources[on]) for on in wanted])

    return build


def _plain(tensor: "Tensor") -> Any:
    """A copy, since the tensor may be changed in place before the backward pass."""
    if tensor.is_floating_point():
        return doubles(tensor.detach().cpu().double().numpy())[()]
    return tensor.cpu().numpy().copy()[()]


@cache
def _operation() -> Any:
    torch = framework("torch")

    def forward(
        context: Any, bridge: Bridge, rest: Arrays, like: dict[str, object], *tensors: "Tensor"
    ) -> Any:
        varied = tuple(map(_plain, tensors))
        context.likes = [{"dtype": x.dtype, "device": x.device} for x in tensors]
        results, context.pull = (
            bridge.forward(varied, rest) if varied else (bridge.values(varied, rest), None)
        )
        return tuple(torch.as_tensor(doubles(x), **like) for x in results)

    def backward(context: Any, *seeds: "Tensor") -> Any:
        if torch.is_grad_enabled():  # `once_differentiable` would let constant seeds through.
            raise DataError(
                "rd.to_torch gives first derivatives only, so `create_graph=True` cannot pass "
                "through it. For second derivatives, use rd.hessian on the function itself."
            )
        pulled = zip(context.pull(tuple(map(_plain, seeds))), context.likes, strict=True)
        return None, None, None, *(torch.as_tensor(doubles(x), **like) for x, like in pulled)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Retrodict", (torch.autograd.Function,), methods)
