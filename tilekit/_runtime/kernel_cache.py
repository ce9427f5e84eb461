"""What one jit function has been compiled to."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from tilekit._compiler.pass_manager import Stage
from tilekit._forking import fork_safe_lock
from tilekit._frontend import Kernel
from tilekit._ir import Module
from tilekit._runtime.compiled import CompiledKernel, public_kernel
from tilekit._runtime.hooks import compile_hooks
from tilekit._runtime.small_factors import keeping, small_factors, worth_keeping
from tilekit._runtime.specialize import Signature
from tilekit._runtime.variants import Variant
from tilekit._targets import Target


class KernelCache:
    """A variant for each signature and target. All are dropped when the source, a helper or a global changes."""

    def __init__(self, kernel: Kernel, build: Callable[[Signature, Target], Module]) -> None:
        self.latest: CompiledKernel | None = None  # compiled or launched
        self.fast_launches: dict[Any, Any] = {}  # the fast launch path's table, which must go when the variants do
        self._kernel, self._build = kernel, build
        self._variants: dict[Any, Variant] = {}  # by their own signatures
        self._by_call: dict[Any, Variant] = {}  # by those of the calls that they serve
        self._fingerprint = ""
        self._lock = fork_safe_lock()

    def variants(self) -> list[Variant]:
        return list(self._variants.values())

    def clear(self) -> None:
        with self._lock:
            self._drop_all()

    def variant(self, signature: Signature, target: Target) -> Variant:
        """The front end has run for it. The passes run when they are needed."""
        with self._lock:
            if self._fingerprint != self._kernel.fingerprint():
                self._drop_all()
                self._fingerprint = self._kernel.fingerprint()  # last, so that a fork in between leaves nothing stale
            key = (signature.key(), target.name)
            if key not in self._by_call:
                self._by_call[key] = self._registered(self._best_for(signature, target))
            self.latest = public_kernel(self._by_call[key])
            return self._by_call[key]

    def _best_for(self, signature: Signature, target: Target) -> Variant:
        """It counts on an integer's factor below 16 only where that pays."""
        plain = self._found_or_built(keeping(signature, ()), target)
        if not (candidates := small_factors(signature)) or not plain.compilation.has_dots():
            return plain
        whole = self._found_or_built(signature, target)
        kept = worth_keeping(whole.compilation.function(), candidates)
        if kept == candidates:
            return whole
        return self._found_or_built(keeping(signature, kept), target) if kept else plain

    def _found_or_built(self, signature: Signature, target: Target) -> Variant:
        if found := self._variants.get((signature.key(), target.name)):
            return found
        began = time.perf_counter()
        source = Stage("frontend", self._build(signature, target), time.perf_counter() - began)
        return Variant(source, target, signature, self._kernel)

    def _registered(self, variant: Variant) -> Variant:
        key = (variant.signature.key(), variant.compilation.context.target.name)
        if key not in self._variants:
            self._variants[key] = variant
            for hook in compile_hooks:
                hook(variant)
        return variant

    def _drop_all(self) -> None:
        self._by_call.clear()
        self._variants.clear()
        self.fast_launches.clear()
