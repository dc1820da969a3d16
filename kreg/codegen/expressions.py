"""C functions for `expr` ops, alone or chained into an epilogue."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kreg.codegen.accessors import Accessor
from kreg.codegen.builder import PlanBuilder
from kreg.codegen.ctext import lane, literal, vector
from kreg.core.digest import digest
from kreg.core.dtypes import DTYPES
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
            body += f"return ({expr}) != 0;" if result == "bool" else f"return {expr};"
        else:
            by_lane = ([lane(input_, index, width) for input_ in op.inputs] for index in range(width))
            calls = [apply_expr(helpers, op, attrs, dtypes, result, lanes, 1) for lanes in by_lane]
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
        names = (name for step in builder.problem.epilogue for name in step.operands if not name.startswith("$"))
        self.operands = {name: accessors[name] for name in names}

    def __call__(self, value: str, index: str, width: int, aligned: bool, column: str | None) -> str:
        self._builder.fused = True
        name = f"epilogue_x{width}" + ("_aligned" if aligned else "") + ("_row" if column else "")
        if name not in self._helpers:
            self._helpers[name] = self._define(name, width, aligned, column is not None)
        return f"{name}({', '.join([value, index, *([column] if column else []), *self.operands])})"

    def _define(self, name: str, width: int, aligned: bool, has_column: bool) -> str:
        ctype, shape = vector("float", width), self._output.shape

        def read(operand: str) -> str:
            if operand.startswith("$"):
                return f"v{operand[1:]}"
            source = self.operands[operand]
            if has_column and source.shape[-1:] == shape[-1:] == (source.size,):
                return source.load("column", width, aligned and source.size % width == 0)
            return source.load_broadcast("index", shape, width, aligned)

        lines = []
        for number, step in enumerate(self._builder.problem.epilogue, 1):
            op, operands = self._builder.registry.op(step.op), [read(operand) for operand in step.operands]
            call = apply_expr(self._helpers, op, step.attrs, ["float32"] * len(operands), "float32", operands, width)
            lines.append(f"const {ctype} v{number} = {call};")
        parameters = [f"{ctype} v0", "uint index", *(["int column"] if has_column else [])]
        parameters += [operand.parameter for operand in self.operands.values()]
        head = f"static inline __attribute__((always_inline)) {ctype} {name}({', '.join(parameters)}) {{"
        return "\n".join([head, *lines, f"return v{len(lines)};", "}"])
