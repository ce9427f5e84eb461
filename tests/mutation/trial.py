"""Runs one mutant as the front end's IR, on `cpu` and on one device."""

import gc
import re
import traceback
from typing import NamedTuple

from differential.internals import hidden_faults, interpret_source, reporting_global_races, schedules_of
from mutation.agreement import Disagreement, Magnitude, require_agreement, tolerance_for
from mutation.mutant import mutate
from mutation.originals import load_kernel

import tilekit as tk

AGREED, DISCARDED, TOO_LARGE, FINDING = "agreed", "discarded", "too large", "finding"
WRONG_RESULT = "wrong result"


class Outcome(NamedTuple):
    verdict: str
    cause: str = ""  # of a finding or a discard: the same for those that are likely to be alike
    detail: str = ""
    where: str = ""  # the device that went wrong
    schedules: frozenset = frozenset()  # of the kernel that ran
    is_exact: bool = False
    spoils_process: bool = False  # a GPU's error may outlast the launch


def _cause(error):
    if isinstance(error, Disagreement):
        return WRONG_RESULT
    if isinstance(error, tk.TilekitError):
        words = re.sub(r"\(.*?\)|[^\w ]|\b\w*[\d_]\w*", " ", error.message.partition("\n")[0]).split()
        return f"{type(error).__name__}: {' '.join(words[:9])}"
    return f"{type(error).__name__} in {traceback.extract_tb(error.__traceback__)[-1].name}"


def _detail(error):
    is_plain = isinstance(error, Disagreement | tk.TilekitError)
    return str(error) if is_plain else "".join(traceback.format_exception(error, limit=-5))


class _Trial:
    def __init__(self, mutant):
        self.mutant = mutant
        self.kernel = load_kernel(mutant.source, mutant.original.name)
        self.where = "front end"

    def launch(self, device, **options):
        self.where = device
        arguments, arrays = self.mutant.launch.make()
        with tk.use_device(device), reporting_global_races():
            ran = self.kernel[self.mutant.launch.grid](**arguments, **self.mutant.options | options)
        return ran, arrays

    def fits_with_one_stage(self, device):
        try:
            self.launch(device, num_stages=1)
        except tk.OutOfResources:
            return False
        return True

    def run(self, device):
        launch, magnitude = self.mutant.launch, Magnitude()
        arguments, unoptimized = launch.make()
        initial = {name: array.copy() for name, array in unoptimized.items()}
        try:
            # No pass has run yet, so that a pass's own error cannot be taken for an invalid mutant.
            interpret_source(self.kernel, launch.grid, arguments | self.mutant.options, magnitude)
        except tk.TilekitError as error:
            return Outcome(DISCARDED, _cause(error), _detail(error))
        tolerance = tolerance_for(self.mutant, magnitude)
        _, expected = self.launch("cpu")
        require_agreement(expected, unoptimized, initial, tolerance)
        if device == "cpu":
            return Outcome(AGREED, is_exact=not tolerance)
        try:
            ran, arrays = self.launch(device)
        except tk.OutOfResources:
            if self.fits_with_one_stage(device):
                raise
            return Outcome(TOO_LARGE)
        require_agreement(arrays, expected, initial, tolerance)
        if faults := hidden_faults(ran):
            raise tk.CompilationError(f"A fallback hid: {faults[0]}")
        return Outcome(AGREED, schedules=schedules_of(ran), is_exact=not tolerance)


def try_mutant(mutant, device):
    trial = _Trial(mutant)
    try:
        return trial.run(device)
    except Exception as error:
        on_gpu = trial.where.startswith(("cuda", "hip"))
        is_harmless = isinstance(error, Disagreement | tk.CompilationError | tk.OutOfResources)
        return Outcome(FINDING, _cause(error), _detail(error), trial.where, spoils_process=on_gpu and not is_harmless)


# What a worker process is asked. It makes the mutant again from the seed, since edits cannot be pickled.


def try_seed(seed, device, dropped=(), any_size=False):
    gc.set_threshold(100_000)  # by default, collecting takes a fifth of the time
    return try_mutant(mutate(seed, device, any_size).without(dropped), device)


class Description(NamedTuple):
    original: str
    edits: list  # their kinds
    parts: list
    text: str


def describe_seed(seed, device, dropped=(), any_size=False):
    mutant = mutate(seed, device, any_size).without(dropped)
    return Description(str(mutant.original), [edit.kind for edit in mutant.edits], mutant.parts, str(mutant))
