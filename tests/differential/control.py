"""Generates branches and loops that carry values."""

import math
from contextlib import contextmanager

from differential import accesses
from differential.case import Tile

MOST_ITERATIONS = 4


def _variable(w, dtype, shape, bound):
    variable = Tile(w.name("c"), dtype, shape, bound)
    w.line(f"{variable} = {w.tile(dtype, shape, bound)}")
    return variable


def _reassign(w, variables):
    for variable in variables:
        w.scope.append(variable)
        w.line(f"{variable} = {w.tile(*variable[1:])}")
    if w.chance(0.2):
        accesses.store(w, w.pick(*variables))


def branch(w, dtype, shape, bound):
    variable = _variable(w, dtype, shape, bound)
    with w.block(f"if {w.tile('int1', ())}:"):
        _reassign(w, [variable])
    if w.chance(0.5):
        with w.block("else:"):
            _reassign(w, [variable])
    return variable


@contextmanager
def repeated(w):
    """The body of a loop of up to MOST_ITERATIONS iterations, of which there may be none."""
    iterations = w.pick(
        w.number(w.random.randint(0, MOST_ITERATIONS)),
        w.number(w.random.randint(2, MOST_ITERATIONS)),
        f"(tl.program_id(0) + {w.number(w.pick(0, 1, 3))}) % {MOST_ITERATIONS}",
    )
    counter, start, step = w.name("i"), w.pick(0, 0, 0, 5, -16), w.pick(1, 1, 1, 3, 16, -1, -2)
    place = f"(({counter} - {start}) // {step})" if (start, step) != (0, 1) else counter, MOST_ITERATIONS
    if w.chance(0.2):
        w.line(f"{counter} = {start}")
        # The second form is one that the compiler turns into a for loop.
        has_plain_test = step > 0 and w.chance(0.5)
        test = f"{counter} < {start} + {iterations} * {step}" if has_plain_test else f"{place[0]} < {iterations}"
        with w.block(f"while {test}:", place):
            yield
            w.line(f"{counter} += {step}", essential=True)
        return
    bounds = f"{start}, {start} + {iterations} * {step}, {w.number(step, constant=0.8)}"
    options = w.pick("", "", ", num_stages=2", ", num_stages=3", ", num_stages=4", ", flatten=True")
    with w.block(f"for {counter} in tl.range({bounds}{options}):", place):
        yield


def _nests_deeply(w):
    return len(w.places) - len(w.case.grid) > 1


def loop(w, dtype, shape, bound):
    if _nests_deeply(w):
        return None
    variables = [_variable(w, dtype, shape, bound)]
    if w.chance(0.4):
        variables.insert(w.pick(0, 1), _variable(w, "int32", w.pick(shape, ()), 0))
    with repeated(w):
        w.scope += variables
        _reassign(w, variables)
    w.scope += variables
    return next(variable for variable in variables if variable[1:] == (dtype, shape, bound))


def walk(w, dtype, shape, bound):
    """A sum over a tile of pointers that advances, perhaps only on some iterations."""
    if _nests_deeply(w) or 0 < bound <= MOST_ITERATIONS:
        return None
    share = bound // (MOST_ITERATIONS + 1)
    offsets, mask, length = accesses.strided(w, shape, [])
    step = w.pick(math.prod(shape), 16, 1, -16)
    reach = abs(step) * MOST_ITERATIONS
    source = w.array("x", dtype, length + reach, min(share, 9) or 100)
    pointers = w.let("p", f"{source} + {reach * (step < 0)} + {offsets}")
    total = w.let("c", w.tile(dtype, shape, share))
    with repeated(w):
        w.line(f"{total} += tl.load({pointers}{f', mask={mask}, other={w.pick(0, 0, 1)}' if mask else ''})")
        advance = f"{pointers} += {w.number(step)}"
        if w.chance(0.3):
            with w.block(f"if {w.tile('int1', ())}:"):
                w.line(advance)
        else:
            w.line(advance)
    return total
