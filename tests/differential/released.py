"""The insides of the first release under today's names, so that the mutation tester can be run against it."""

from contextlib import nullcontext as reporting_global_races
from types import SimpleNamespace

from tilekit._evaluator import evaluate as interpret

__all__ = ["cache_of", "interpret", "reporting_global_races", "specialize_call", "variant_of"]


def variant_of(compiled):
    compilation = SimpleNamespace(source=compiled._source, context=compiled._context)
    compilation.ttgir = lambda: compiled._stages[-1].module
    return SimpleNamespace(compilation=compilation)


def cache_of(kernel):
    return SimpleNamespace(variant=lambda signature, target: variant_of(kernel._compile_for(signature, target)))


def specialize_call(kernel, args, keywords):
    return kernel._specialize(args, keywords)
