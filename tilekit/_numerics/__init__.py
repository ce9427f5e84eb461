"""What each operation does to values, for the interpreter, the simulator and constant folding.

Everything takes NumPy arrays or scalars, which broadcast. Integers are held signed (i1 as bool), and the operation
says how their bits are read. Overflow and invalid operations are ordinary here: call under `np.errstate(all="ignore")`.
"""

from tilekit._numerics.arithmetic import ELEMENTWISE, compare_floats, compare_integers, fma, signed, unsigned
from tilekit._numerics.atomics import apply_atomic
from tilekit._numerics.casts import CASTS, convert_float, float_to_int, int_to_float, to_tf32, truncate_to_tf32
from tilekit._numerics.exact import exact_result
from tilekit._numerics.libdevice import LIBDEVICE

__all__ = [
    "CASTS",
    "ELEMENTWISE",
    "LIBDEVICE",
    "apply_atomic",
    "compare_floats",
    "compare_integers",
    "convert_float",
    "exact_result",
    "float_to_int",
    "fma",
    "int_to_float",
    "signed",
    "to_tf32",
    "truncate_to_tf32",
    "unsigned",
]
