"""The methods that users can name."""

from .explicit import DOP853, EULER, RK4, RK23, RK45, TSIT5
from .ida import IDA
from .method import Method
from .rosenbrock import RODAS5P

METHODS: dict[str, Method] = {x.name: x for x in (TSIT5, RK23, RK45, DOP853, EULER, RK4, RODAS5P)}
METHODS |= {"Radau": RODAS5P, "BDF": RODAS5P, "IDA": IDA}
AUTOMATIC = "auto", "LSODA"


def automatic_pair(rough: bool, rtol: float) -> tuple[Method, Method]:
    """The explicit and the stiff method that "auto" moves between. Kinks spoil a high order."""
    return TSIT5 if rough or rtol > 1e-6 else DOP853, RODAS5P
