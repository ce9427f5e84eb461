"""Runs a function's statements."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from tilekit._errors import Location
from tilekit._frontend import branches, calls, debugging, loops
from tilekit._frontend.build_state import MAX_STATEMENTS, UnsupportedLanguageConstruct, refuse
from tilekit._frontend.constants import constexpr
from tilekit._frontend.expressions import Expressions
from tilekit._frontend.kernel import Kernel
from tilekit._frontend.values import NUMBERS, Tuple, is_dynamic, name_values, show, tensor, to_tensor


def _at_run_time(value: Any) -> Any:
    """A plain assignment makes numbers into scalars, which loops and branches can change."""
    if isinstance(value, Tuple):
        return Tuple.named(map(_at_run_time, value), value._fields)
    return to_tensor(value) if isinstance(value, NUMBERS) else value


class Frame(Expressions):
    """One call of a kernel or helper."""

    def __init__(self, kernel: Kernel, variables: dict[str, Any], caller: Location | None) -> None:
        super().__init__(kernel, variables, caller)
        self.returned = False
        self.result: Any = branches.ABSENT
        self.guards: list[branches.Guard] = []
        self.loop_depth = 0
        self._declared_constexpr: set[str] = set()

    def run_function(self) -> Any:
        for node in ast.walk(self.source.tree.args):
            if isinstance(node, ast.arg) and node.arg in self.variables:
                self._probe(node, node.arg, self.variables[node.arg], "parameter")
        self.run(self.source.tree.body)
        self.returned = True
        result = branches.close_guards(self).result
        debugging.leave_loops()  # a return inside an unrolled loop skips that loop's end
        return None if result is branches.ABSENT else result

    def _probe(self, node: ast.AST, name: str, value: Any, kind: str = "variable") -> None:
        if self.build.is_traced and not self.returned:
            debugging.probe(name, value, self.source.locate(node, self.caller), kind)

    def run(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            if self.returned:
                return
            self.at(statement)
            self.build.statements += 1
            if self.build.statements > MAX_STATEMENTS:
                message = f"The kernel has more than {MAX_STATEMENTS:,} statements once it is unrolled and inlined."
                raise refuse(message, "Use range in place of tl.static_range.")
            self.visit(statement)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            name_values(value, target.id)
            self.variables[target.id] = value
            self._probe(target, target.id, value)
            return
        self.at(target)
        if not isinstance(target, ast.Tuple | ast.List):
            raise UnsupportedLanguageConstruct(
                "Only variables can be assigned: tensors, tuples and aggregates are immutable.",
                remedy="Write memory with tl.store, or make a new tensor with tl.where.",
            )
        # Unlike Python, Triton drops any values that are left over, and published kernels count on that.
        if not isinstance(value, Tuple) or len(value) < len(target.elts):
            given = f"{len(value)} values" if isinstance(value, Tuple) else show(value)
            raise refuse(f"Cannot unpack {given} into {len(target.elts)} names.")
        for part, item in zip(target.elts, value):
            self.assign(part, item)

    def _store(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name) and target.id in self._declared_constexpr:
            self._declared_constexpr.remove(target.id)
        elif isinstance(target, ast.Tuple) and isinstance(value, Tuple) and len(value) >= len(target.elts):
            for part, item in zip(target.elts, value):
                self._store(part, item)
            return
        else:
            value = _at_run_time(value)
        self.assign(target, value)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self._store(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        annotation = self.visit(node.annotation)
        quoted = isinstance(annotation, str) and annotation.endswith("constexpr")
        if (annotation is constexpr or quoted) and isinstance(node.target, ast.Name):
            self._declared_constexpr.add(node.target.id)
        if node.value:
            self._store(node.target, self.visit(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        if not isinstance(node.target, ast.Name):
            self.assign(node.target, None)
        self._store(node.target, self.operate(node, node.op, self.visit(node.target), self.visit(node.value)))

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        self._store(node.target, self.visit(node.value))
        return self.variables[node.target.id]

    def _Expr(self, node: ast.Expr) -> None:
        self.discarded = node.value
        self.visit(node.value)

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Assert(self, node: ast.Assert) -> None:
        condition = self.visit(node.test)
        # Like any assert in a kernel, it is checked only under `debug`.
        if self.build.options.debug and (is_dynamic(condition) or not condition):
            message = self.visit(node.msg) if node.msg else ast.unparse(node.test)
            self.at(node)
            calls.device_assert(condition, str(message))

    def _Return(self, node: ast.Return) -> None:
        result = self.visit(node.value) if node.value else None
        if self.loop_depth:
            self.at(node)
            raise UnsupportedLanguageConstruct(
                "`return` is not supported inside a loop.", remedy="End a `while` loop by its condition, then return."
            )
        if node.value:
            self._probe(node, "return", result, "return")
        self.returned, self.result = True, result

    def _If(self, node: ast.If) -> None:
        condition = self.visit(node.test)
        if isinstance(condition, tensor):
            branches.branch(self, node, condition)
        else:
            self.run(node.body if condition else node.orelse)

    def _For(self, node: ast.For) -> None:
        with debugging.counted_loop():
            loops.run_for(self, node)

    def _While(self, node: ast.While) -> None:
        with debugging.counted_loop():
            loops.run_while(self, node)
