"""C functions for `expr` ops, alone or chained into an epilogue."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kreg.codegen.accessors import Accessor
from kreg.codegen.builder import PlanBuilder
from kreg.codegen.ctext import lane, literal, size_arguments, vector
from kreg.codegen.quick import QuickMath
from kreg.core.digest import digest
from kreg.core.dtypes import DTYPES
from kreg.core.size import is_multiple, same
from kreg.registry import Op

# A bare 0.5 is a double in C: slow where doubles exist, and ambiguous in calls such as fmax(x, 0.5).
_DOUBLE_LITERAL = re.compile(r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?![\w.])")


def apply_expr(
    helpers: dict[str, str],
    op: Op,
    attrs: Mapping[str, Any],
    dtypes: Sequence[str],
    result: str,
    operands: Sequence[str],
    width: int,
    quick: QuickMath | None = None,
) -> str:
    """A call of the op's expression on operands of `dtypes`, giving `result`. Defines the function in `helpers`."""
    lead = dtypes[list(op.inputs).index(op.typed_by)]
    expr = _DOUBLE_LITERAL.sub(r"\1f", op.expr_for(lead))
    used = {name: value for name, value in attrs.items() if re.search(rf"\b{name}\b", expr)}
    name = f"apply_{op.name}" + (f"_{digest(used, length=4)}" if used else "") + (f"_x{width}" if width > 1 else "")
    if name not in helpers:
        returns = vector(DTYPES[result].compute, width)
        if width == 1 or (op.table.vectorizes and all(DTYPES[dtype].is_float for dtype in (*dtypes, result))):
            kinds = {key: "float" if isinstance(value, float) else "int" for key, value in used.items()}
            body = "".join(f"const {kinds[key]} {key} = {literal(value)};\n" for key, value in used.items())
            expr = quick.rewrite(expr, width) if quick else expr
            body += f"return ({expr}) != 0;" if result == "bool" else f"return {expr};"
        else:
            by_lane = ([lane(input_, index, width) for input_ in op.inputs] for index in range(width))
            calls = [apply_expr(helpers, op, attrs, dtypes, result, lanes, 1, quick) for lanes in by_lane]
            body = f"return ({returns})({', '.join(calls)});"
        typed = zip(op.inputs, dtypes, strict=True)
        parameters = ", ".join(f"{vector(DTYPES[dtype].compute, width)} {input_}" for input_, dtype in typed)
        helpers[name] = f"static inline {returns} {name}({parameters}) {{\n{body}\n}}"
    return f"{name}({', '.join(operands)})"


class Epilogue:
    """The finisher of a problem's output."""

    def __init__(self, builder: PlanBuilder, accessors: Mapping[str, Accessor], helpers: dict[str, str]) -> None:
        self._builder, self._helpers = builder, helpers
        (self._output,) = builder.problem.outputs.values()
        self._quick = QuickMath(helpers, builder.device, self._output.dtype)
        names = (name for step in builder.problem.epilogue for name in step.operands if not name.startswith("$"))
        self.operands = {name: accessors[name] for name in names}

    def at_index(self, value: str, index: str, width: int, aligned: bool, column: str | None) -> str:
        shape = self._output.shape

        def read(source: Accessor) -> str:
            if column is not None and same(source.shape[-1:], shape[-1:]) and same(shape[-1:], [source.size]):
                return source.load("column", width, aligned and is_multiple(source.size, width))
            return source.load_broadcast("index", shape, width, aligned)

        name = f"epilogue_x{width}" + ("_aligned" if aligned else "") + ("_row" if column else "")
        place = {"uint index": index} | ({"int column": column} if column else {})
        return self._call(name, value, width, place, read)

    def at_coordinates(self, value: str, coordinates: Sequence[str], width: int, aligned: bool, axis: int) -> str:
        names = [f"i{at}" for at in range(len(coordinates))]

        def read(source: Accessor) -> str:
            return source.load_broadcast(names, self._output.shape, width, aligned, axis)

        place = {f"int {name}": text for name, text in zip(names, coordinates, strict=True)}
        return self._call(f"epilogue_x{width}_axis{axis}" + ("_aligned" if aligned else ""), value, width, place, read)

    def _call(self, name: str, value: str, width: int, place: dict[str, str], read: Callable[[Accessor], str]) -> str:
        """`place` maps the function's parameters for a position to their arguments."""
        self._builder.fused = True
        if name not in self._helpers:
            self._helpers[name] = self._define(name, width, list(place), read)
        sizes = size_arguments(self._builder.problem.open_sizes, self._helpers[name])
        return f"{name}({', '.join([value, *place.values(), *self.operands, *sizes.values()])})"

    def _define(self, name: str, width: int, place: list[str], read: Callable[[Accessor], str]) -> str:
        ctype, lines = vector("float", width), []
        for number, step in enumerate(self._builder.problem.epilogue, 1):
            op = self._builder.registry.op(step.op)
            operands = [f"v{own[1:]}" if own.startswith("$") else read(self.operands[own]) for own in step.operands]
            dtypes = ["float32"] * len(operands)
            call = apply_expr(self._helpers, op, step.attrs, dtypes, "float32", operands, width, self._quick)
            lines.append(f"const {ctype} v{number} = {call};")
        parameters = [f"{ctype} v0", *place, *(operand.parameter for operand in self.operands.values())]
        parameters += size_arguments(self._builder.problem.open_sizes, " ".join(lines))
        head = f"static inline __attribute__((always_inline)) {ctype} {name}({', '.join(parameters)}) {{"
        return "\n".join([head, *lines, f"return v{len(lines)};", "}"])
