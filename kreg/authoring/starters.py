"""The source and the entry that a new kernel starts from."""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from kreg.authoring import specialised
from kreg.codegen.expressions import apply_expr
from kreg.codegen.templates import VIEWS_MARK
from kreg.core.device import Device
from kreg.core.dtypes import DTYPES, NARROW_FLOATS
from kreg.core.errors import KregError
from kreg.core.files import TEMPLATES, is_shipped, read_text
from kreg.core.problem import Problem
from kreg.registry import Kernel, Op, Registry
from kreg.registry.document import read_document

Kind = Literal["mako", "cl", "loopy", "numba"]
FOLDER = TEMPLATES / "starters"
_GROUPS = {"tune": {"WG": [64, 128, 256, 16]}, "require": ["WG <= device.max_work_group"]}
_CHUNKS = {"tune": {"CHUNK": [4096, 256, 65536]}}


@dataclass(frozen=True)
class Starter:
    source: str
    keys: dict[str, Any]  # all but `source`
    note: str = ""


class _Template(string.Template):
    delimiter = "@"  # Mako has the dollar sign


def fill(file: str, **values: str) -> str:
    text = _Template(read_text(FOLDER / file)).substitute(values)
    return re.sub(r'\n+PREAMBLE = r"""\s*"""|\n +preambles=.*', "", text) if values.get("preamble") == "" else text


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def blank(op: Op, kind: Kind, name: str) -> Starter:
    """For an op with no kernel to learn from: everything but the formula."""
    dtypes = {own: op.table.input_dtypes.get(own, op.dtypes[0]) for own in op.inputs}
    declared = op.table.output_dtype
    dtypes |= dict.fromkeys(op.table.outputs, op.attrs.get(declared, declared) if declared else op.dtypes[0])
    lists = [own for own in op.table.lists if own in op.inputs]
    tensors = op.flatten({own: [dtype] * 2 if own in op.table.lists else dtype for own, dtype in dtypes.items()})
    inputs = list(op.flatten({own: [None] * 2 for own in op.inputs}))
    output = next(own for own in tensors if own not in inputs)
    keys: dict[str, Any] = {"when": [f"len({own}) == 2" for own in lists]} if lists else {}
    todo, common = f"write {op.name} here", {"op": op.name, "entry": f"{snake_case(op.name)}_kernel", "output": output}
    if kind == "mako":
        loads = [f'    const ${{{own}.ctype}} {own}_i = ${{{own}.load(f"i % {{{own}.size}}")}};' for own in inputs]
        coordinates = f"    // Its coordinate on an axis is i / {output}.strides[axis] % {output}.shape[axis]."
        indexing = "\n".join([coordinates, *loads])
        body = fill("any.mako.in", **common, tensors=", ".join(tensors), indexing=indexing, first=f"{inputs[0]}_i")
        known = [*tensors, *op.attrs, *op.table.params, "WG", "device"]
        source, keys = _guide(op, name, known) + body, {"dtypes": list(op.table.dtypes)} | keys | _GROUPS
    elif kind == "cl":
        scalars = {attr: value for attr, value in op.attrs.items() if isinstance(value, int | float)}
        statement = f"{output}[i] = {inputs[0]}[i % {inputs[0]}_size];  // {todo}"
        sizes = {f"{own}_size": f"int32({own}.size)" for own in inputs}
        sizes |= {attr: f"{'float32' if isinstance(v, float) else 'int32'}({attr})" for attr, v in scalars.items()}
        source, keys = _raw(common, tensors, inputs, sizes, "", statement, keys)
    elif kind == "loopy":
        instructions = f'f"{output}[item] = {inputs[0]}[item % {{{inputs[0]}.size}}]"'
        source = _loopy(common, list(tensors), f"{output}.size", instructions, "")
        source, keys = source.replace(f"{instructions},", f"{instructions},  # {todo}"), keys | _GROUPS
    else:
        statement = f"{output}[i] = {inputs[0]}[i % {inputs[0]}.size]  # {todo}"
        source, keys = _numba(common, list(tensors), [], statement, ""), keys | _CHUNKS
    return Starter(source, keys, f'The kernel copies its input for now: fill in the line marked "{todo}".')


def working(
    registry: Registry, op: Op, kind: Kind, name: str, example: Callable[..., tuple[Problem, Device]]
) -> Starter:
    """For an op that has a kernel: a starter that passes. `example` finds a problem that a given test accepts."""
    kernels = [kernel for kernel in registry.kernels(op.name) if kernel.table.quantized == op.quantized]
    plain = min(kernels, key=lambda kernel: (kernel.name != "plain", kernel.kind != "mako", len(kernel.when)))
    shipped = read_document(FOLDER / "starters.toml").get(op.name, {})
    if kind in shipped and not op.quantized:
        return Starter(read_text(FOLDER / f"{op.name}.{kind}.in"), shipped[kind])
    if kind == "mako" and plain.kind == "mako":
        return _copy(op, plain, name)
    if op.quantized or kind == "mako":
        raise KregError(f"{op.name} has no {kind} starter; use {'--mako' if op.quantized else '--numba or --cl'}")

    def usual(problem: Problem) -> bool:
        narrow = any(tensor.dtype in NARROW_FLOATS for tensor in problem.outputs.values())
        return not narrow and all(problem.attrs.get(attr, value) == value for attr, value in op.assumed.items())

    common = {"op": op.name, "entry": f"{snake_case(op.name)}_kernel"}
    if kind != "numba" and op.table.expr and not op.shape and not op.table.params:
        return _elementwise(op, kind, common)
    problem, device = example(plain, usual)
    common["output"] = next(iter(problem.outputs))
    keys = {"dtypes": [registry.scope(problem)["dtype"]]}
    if kind == "numba":
        return _leaning(op, problem, common, keys)
    keys["when"] = specialised.rules(op, problem)
    shapes = ", ".join(f"{own} = {tensor}" for own, tensor in problem.inputs.items())
    note = f"It is {plain} written out for {shapes}; --model or --shapes picks another problem, and --mako serves all."
    plan = specialised.simplest_plan(registry, plain, problem, device)
    if kind == "cl":
        source, more = specialised.as_opencl(plan)
        return Starter(source, keys | more, note)
    preamble, body, items = specialised.as_one_loop(plan, plain)
    instructions = _c_instruction(body, problem.inputs, problem.outputs)
    return Starter(_loopy(common, list(problem.tensors), str(items), instructions, preamble), keys | _GROUPS, note)


def _guide(op: Op, name: str, known: list[str]) -> str:
    return fill("guide.mako.in", op=op.name, name=name, names=", ".join(known))


def _copy(op: Op, plain: Kernel, name: str) -> Starter:
    def findable(match: re.Match[str]) -> str:
        beside = plain.path.parent / match[1]
        if not beside.is_file():
            return match[0]
        return f'file="{beside.relative_to(TEMPLATES) if is_shipped(beside) else beside}"'

    text = re.sub(r'file="([^"]+)"', findable, read_text(plain.path))
    text = re.sub(rf"{VIEWS_MARK.pattern}.*\n", "", text, flags=re.MULTILINE)  # a promise that edits may not keep
    known = [*op.inputs, *op.table.outputs, *op.attrs, *op.table.params, *plain.tunables, "device"]
    keys = {
        key: value for key, value in plain.written.items() if key not in ("source", "prefer", "priority", "estimate")
    }
    keys["dtypes"] = list(plain.written.get("dtypes") or op.table.dtypes if op.table.expr else plain.table.dtypes)
    return Starter(_guide(op, name, known) + text, keys, f"It is a copy of {plain}.")


def _elementwise(op: Op, kind: Kind, common: dict[str, str]) -> Starter:
    output, declared, helpers = op.table.outputs[0], op.table.output_dtype, dict[str, str]()
    inputs = {own: op.table.input_dtypes.get(own, op.dtypes[0]) for own in op.inputs}
    result = op.attrs.get(declared, declared) if declared else inputs[op.typed_by]
    call = apply_expr(helpers, op, op.attrs, list(inputs.values()), result, [f"{own}[i]" for own in inputs], 1)
    preamble = re.sub(r"\n(?![}\n]|static)", "\n    ", "\n\n".join(helpers.values()))
    when = [f"{own}.size == {output}.size" for own in inputs if len(inputs) > 1]
    when += [f"{own}.dtype == {dtype!r}" for own, dtype in inputs.items() if own in op.table.input_dtypes]
    when += [f"{attr} == {value!r}" for attr, value in op.attrs.items()]
    keys: dict[str, Any] = {"dtypes": [inputs[op.typed_by]]} | ({"when": when} if when else {})
    common, tensors, statement = common | {"output": output}, inputs | {output: result}, f"{output}[i] = {call};"
    if kind == "cl":
        return Starter(*_raw(common, tensors, list(inputs), {}, f"\n{preamble}\n", statement, keys))
    instructions = _c_instruction(f"const int i = item;\n{statement}", inputs, [output])
    return Starter(_loopy(common, list(tensors), f"{output}.size", instructions, preamble), keys | _GROUPS)


def _leaning(op: Op, problem: Problem, common: dict[str, str], keys: dict[str, Any]) -> Starter:
    when = specialised.same_tensors(op, problem)
    if op.table.output_dtype in problem.attrs:  # Numba has no 16-bit floats
        when.append(f"{op.table.output_dtype} not in {NARROW_FLOATS}")
    output, *others = problem.outputs
    given = ", ".join(f"{own}={own}" for own in problem.inputs)
    prelude = [
        "# The op's reference stands in for your code, so that this starts out right. Remove it once `compute` is.",
        f"known = reference(problem, {given})",
        *(f'{own}[...] = known["{own}"]' for own in others),
        f'expected = known["{output}"].astype({output}.dtype)',
    ]
    statement = f"{output}[i] = expected[i]  # write {op.name} here"
    source = _numba(common, list(problem.tensors), ["expected"], statement, "".join(f"    {x}\n" for x in prelude))
    note = f'It takes its results from the reference for now: fill in the line marked "write {op.name} here".'
    return Starter(source, keys | ({"when": when} if when else {}) | _CHUNKS, note)


def _raw(
    common: dict[str, str],
    tensors: dict[str, str],
    inputs: list[str],
    scalars: dict[str, str],
    preamble: str,
    statement: str,
    keys: dict[str, Any],
) -> tuple[str, dict[str, Any]]:
    size = f"{common['output']}.size"
    scalars = {"size": f"int32({size})"} | scalars
    parameters = [f"__global {'const ' * (own in inputs)}{DTYPES[t].storage} *{own}" for own, t in tensors.items()]
    parameters += [f"{'float' if text.startswith('float') else 'int'} {own}" for own, text in scalars.items()]
    source = fill("any.cl.in", **common, preamble=preamble, parameters=", ".join(parameters), statement=statement)
    launch = {"entry": common["entry"], "args": [*tensors, *scalars.values()], "items": [size], "local": ["WG"]}
    return source, keys | _GROUPS | {"launch": [launch]}


def _c_instruction(code: str, inputs: Any, outputs: Any) -> str:
    """loopy schedules a piece of C like any instruction, given what it reads and writes."""
    written = "; ".join(f"{own}[0]" for own in outputs)
    comment = '# A piece of C, for now. loopy can transform an instruction such as "y[item] = 2 * x[item]" further.'
    call = (
        f'lp.CInstruction("item", r"""\n{code}\n""", read_variables=frozenset({list(inputs)}), assignees="{written}")'
    )
    return f"{comment}\n        [{call}]"


def _loopy(common: dict[str, str], tensors: list[str], items: str, instructions: str, preamble: str) -> str:
    table = ", ".join(f'"{own}": {own}' for own in tensors)
    values = {"tensors": ", ".join(tensors), "table": table, "items": items, "instructions": instructions}
    return fill("any.loopy.in", **common, **values, preamble=preamble)


def _numba(common: dict[str, str], tensors: list[str], extra: list[str], statement: str, prelude: str) -> str:
    return fill(
        "any.numba.in",
        **common,
        imports="\nfrom kreg.authoring.reference import reference\n" if prelude else "",
        arrays=", ".join([*tensors, *extra]),
        parameters=", ".join([*tensors, *(["problem"] if prelude else [])]),
        flat=", ".join(f"{own}.reshape(-1)" for own in (*tensors, *extra)),
        statement=statement,
        prelude=prelude,
    )
