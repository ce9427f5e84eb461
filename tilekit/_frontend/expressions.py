"""Evaluates a function's expressions. What is known at compile time is computed by Python; the rest becomes IR."""

from __future__ import annotations

import ast
import builtins
import difflib
import operator
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from tilekit._errors import Location
from tilekit._frontend import branches, calls, debugging
from tilekit._frontend.build_state import UnsupportedLanguageConstruct, current, refuse
from tilekit._frontend.dependencies import closure_of
from tilekit._frontend.kernel import Kernel
from tilekit._frontend.operators import truth
from tilekit._frontend.values import (
    NUMBERS,
    Composite,
    Tuple,
    constexpr_type,
    is_dynamic,
    normalize,
    show,
    tensor,
    to_tensor,
)

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}

_UNSUPPORTED = {
    "Lambda": ("A lambda", "Define a @jit function outside the kernel."),
    "FunctionDef": ("A nested function", "Define it with @jit outside the kernel."),
    "ClassDef": ("A class", "Define it outside the kernel."),
    "Break": ("`break`", "Use a `while` loop with the test in its condition."),
    "Continue": ("`continue`", "Put the rest of the loop's body under an `if`."),
    "Try": ("`try`", "A kernel has no exceptions; test with `if` or a mask."),
    "Raise": ("`raise`", "Use tl.static_assert or tl.device_assert."),
    "Import": ("`import`", "Import outside the kernel."),
    "ImportFrom": ("`import`", "Import outside the kernel."),
    "Dict": ("A dict", "Use a tuple or a named tuple."),
    "Set": ("A set", "Use a tuple."),
    "Delete": ("`del`", "Remove it: a value is freed after its last use."),
    "Global": ("`global`", "A kernel can read globals, but not assign them."),
}


class Expressions:
    """The variables of one call, and the expressions over them."""

    def __init__(self, kernel: Kernel, variables: dict[str, Any], caller: Location | None) -> None:
        self.source = kernel.source
        self.globals = kernel.fn.__globals__
        self.closure = closure_of(kernel.fn)
        self.variables = variables
        self.caller = caller
        self.discarded: ast.expr | None = None  # the latest expression that stands as a statement
        self.build = current()
        self.builder = self.build.builder

    def at(self, node: ast.AST) -> None:
        """New ops and errors point here."""
        self.builder.location = self.source.locate(node, self.caller)

    def visit(self, node: Any) -> Any:
        kind = type(node).__name__
        visitor = getattr(self, f"_{kind}", None)
        if visitor is None:
            self.at(node)
            what, remedy = _UNSUPPORTED.get(kind, (f"This Python syntax ({kind})", ""))
            raise UnsupportedLanguageConstruct(f"{what} is not supported in a kernel.", remedy=remedy)
        return visitor(node)

    def assign(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        name = node.id
        if name in self.variables:
            value = self.variables[name]
            if isinstance(value, branches.Undefined):
                self.at(node)
                raise refuse(f"{name} has no value here: {value.reason}.", value.remedy)
            return value
        if name in ("exit", "quit"):  # a notebook has them among its globals, and would end
            self.at(node)
            raise UnsupportedLanguageConstruct(f"{name} is not supported in a kernel.", remedy="Use `return`.")
        for namespace in (self.closure, self.globals):
            if name in namespace:
                if name in self.source.variables and name not in self.source.borrowed:
                    self.source.borrowed |= {name}
                return self._outside(namespace[name], node)
        if name in calls.PYTHON:
            return calls.PYTHON[name]
        self.at(node)
        if name in vars(builtins):
            raise UnsupportedLanguageConstruct(f"Python's {name} is not supported in a kernel.")
        raise refuse(f"{name} is not defined.", _suggestion(name, [*self.variables, *self.closure, *self.globals]))

    def _outside(self, value: Any, node: ast.expr) -> Any:
        if hasattr(type(value), "__dlpack__"):
            self.at(node)
            raise refuse(f"{ast.unparse(node)} is an array from outside the kernel.", "Pass it as an argument.")
        return normalize(value)

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.visit(node.value), node.attr
        self.at(node)
        if hasattr(type(owner), name) or hasattr(owner, name):
            return self._outside(getattr(owner, name), node)
        if not isinstance(owner, tensor | ModuleType | Composite):
            # What Triton's wrapper of a constant would answer.
            if name in ("value", "type"):
                return owner if name == "value" else constexpr_type(owner)
            if isinstance(owner, NUMBERS) and hasattr(tensor, name):
                return normalize(getattr(to_tensor(owner), name))
        described = ast.unparse(node.value) if isinstance(owner, ModuleType | type) else show(owner)
        remedy = getattr(owner, "_INSTEAD", {}).get(name) or _suggestion(name, dir(owner))
        raise refuse(f"There is no {name} in {described}.", remedy)

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.visit(node.value), self.visit(node.slice)
        self.at(node)
        return normalize(owner[index])

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def _items(self, nodes: Iterable[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.visit(node.value)
            else:
                items.append(self.visit(node))
        return items

    def _Tuple(self, node: ast.Tuple | ast.List) -> Tuple:
        return Tuple(self._items(node.elts))

    _List = _Tuple

    def _ListComp(self, node: ast.ListComp) -> Tuple:
        outer, self.variables = self.variables, dict(self.variables)
        items = Tuple(self._comprehend(node.elt, node.generators))
        self.variables = outer
        return items

    _GeneratorExp = _ListComp

    def _comprehend(self, element: ast.expr, clauses: list[ast.comprehension]) -> Iterator[Any]:
        if not clauses:
            yield self.visit(element)
            return
        for item in calls.unrolled(self.visit(clauses[0].iter)):
            self.assign(clauses[0].target, item)
            if all(self.visit(test) for test in clauses[0].ifs):
                yield from self._comprehend(element, clauses[1:])

    def _JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(map(self.visit, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> str:
        value = self.visit(node.value)
        if is_dynamic(value):
            raise refuse("An f-string cannot hold a run-time value.", 'Write print("label", value).')
        text = repr(value) if node.conversion == ord("r") else value
        return format(text, self.visit(node.format_spec) if node.format_spec else "")

    def operate(self, node: ast.AST, op: ast.AST, *operands: Any) -> Any:
        self.at(node)
        function = _OPERATORS[type(op)]
        if len(operands) == 2 and isinstance(operands[1], Composite) and isinstance(operands[0], tensor):
            reflected = getattr(operands[1], f"__r{function.__name__.rstrip('_')}__", None)
            if reflected:
                return reflected(operands[0])
        return normalize(function(*operands))

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(node, node.op, self.visit(node.left), self.visit(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.visit(node.operand)
        if not isinstance(node.op, ast.Not):
            return self.operate(node, node.op, operand)
        self.at(node)
        return ~truth(operand) if isinstance(operand, tensor) else not operand

    def _Compare(self, node: ast.Compare) -> Any:
        def links() -> Iterator[Any]:
            left = self.visit(node.left)
            for op, right in zip(node.ops, map(self.visit, node.comparators)):
                yield self.operate(node, op, left, right)
                left = right

        return self._chain(node, links(), settled_by=False)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        return self._chain(node, map(self.visit, node.values), settled_by=isinstance(node.op, ast.Or))

    def _chain(self, node: ast.AST, operands: Iterable[Any], settled_by: bool) -> Any:
        """`and` or `or`. Only a compile-time operand cuts the evaluation short."""
        result = None
        for operand in operands:
            if not isinstance(operand, tensor):
                if bool(operand) == settled_by:
                    return operand
            elif result is None:
                result = operand
            else:
                self.at(node)
                result = truth(result) | truth(operand) if settled_by else truth(result) & truth(operand)
        return operand if result is None else result

    def _IfExp(self, node: ast.IfExp) -> Any:
        condition = self.visit(node.test)
        if not isinstance(condition, tensor):
            return self.visit(node.body if condition else node.orelse)
        return branches.conditional(self, node, condition)

    def _Call(self, node: ast.Call) -> Any:
        function, arguments = self.visit(node.func), self._items(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            keywords.update({keyword.arg: value} if keyword.arg else value)
        self.at(node)
        if node is self.discarded and (remedy := getattr(function, "_must_use_result", "")):
            raise refuse(f"The result of {ast.unparse(node.func)} is not used.", remedy)
        if function is debugging.python_breakpoint and not (arguments or keywords):
            defined = {name: v for name, v in self.variables.items() if not isinstance(v, branches.Undefined)}
            return debugging.emit_breakpoint(defined)
        return calls.call(function, arguments, keywords)


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, [other for other in known if other[0] != "_"], n=1)
    return f"Did you mean {close[0]}?" if close else ""
