"""The `[fusion.NAME]` entries of a registry. docs/running.md describes each key."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from kreg.core.errors import KregError, suggestion
from kreg.core.expr import FUNCTIONS, Expr
from kreg.passes.patterns import Call, Pattern
from kreg.registry import Registry
from kreg.registry.hooks import Hook
from kreg.registry.schema import parse

EVERY_EXPR_OP = "expr"


class RuleTable(Struct, frozen=True, forbid_unknown_fields=True):
    match: str | tuple[str, ...] = ()
    const: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    when: str | tuple[str, ...] = ()
    prefer: str | tuple[str, ...] = ()
    rewrite: str | None = None
    quantized: bool = False
    steps: int = 0
    epilogue_of: tuple[str, ...] = ()
    examples: str | None = None
    like: str | None = None
    enabled: bool = True


def _lines(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


class Rule:
    """Either rewrites what `match` finds, or gives the ops of `epilogue_of` the `expr` ops that follow them."""

    def __init__(self, name: str, table: RuleTable, folder: Path, where: str) -> None:
        self.name, self.table, self.where = name, table, where
        if bool(table.match) == bool(table.epilogue_of) or bool(table.match) != bool(table.rewrite):
            raise KregError(f"{where}: needs either `match` and `rewrite`, or `epilogue_of`")
        self.pattern = Pattern(_lines(table.match), f"{where}.match") if table.match else None
        self.when = [Expr(text, f"{where}.when") for text in _lines(table.when)]
        self.prefer = [Expr(text, f"{where}.prefer") for text in _lines(table.prefer)]
        self.rewrite = Hook.named(table.rewrite, folder, f"{where}.rewrite") if table.rewrite else None
        self.examples = Hook.named(table.examples, folder, f"{where}.examples") if table.examples else None
        names = list(self.pattern.names) if self.pattern else []
        used = {"const": table.const, "shared": table.shared}
        used["when"] = tuple(name for rule in self.when for name in rule.names - FUNCTIONS.keys())
        known = {*FUNCTIONS, "device", "precision", "result"}
        used["prefer"] = tuple(name for rule in self.prefer for name in rule.names - known)
        for key, listed in used.items():
            for item in listed:
                if item not in names:
                    raise KregError(f'{where}.{key}: `match` has no name "{item}"{suggestion(item, names)}')


def _rule(registry: Registry, name: str) -> Rule | None:
    """None if it is turned off."""
    entries = registry.sections["fusion"]
    raw, folder, where = entries[name]
    table = parse(raw, RuleTable, where)
    if table.like is not None:
        if table.like not in entries:
            raise KregError(f'{where}.like: no rule is named "{table.like}"{suggestion(table.like, entries)}')
        table = parse(entries[table.like][0] | {"enabled": True} | raw, RuleTable, where)
    return Rule(name, table, folder, where) if table.enabled else None


@lru_cache(maxsize=8)
def load_rules(registry: Registry) -> list[Rule]:
    """The enabled rules, in the order in which they are tried."""
    return [rule for name in registry.sections["fusion"] if (rule := _rule(registry, name))]


def rule_faults(registry: Registry) -> list[str]:
    """Where the rules disagree with the ops that they name, or with their own hooks."""
    faults: list[str] = []
    for name in registry.sections["fusion"]:
        try:
            faults += _faults(registry, rule) if (rule := _rule(registry, name)) else []
        except KregError as error:
            faults.append(str(error))
    return list(dict.fromkeys(faults))


def _faults(registry: Registry, rule: Rule) -> list[str]:
    faults = [
        f"{rule.where}.epilogue_of: {_unknown_op(registry, name)}"
        for name in rule.table.epilogue_of
        if name != EVERY_EXPR_OP and name not in registry.ops
    ]
    if rule.pattern:
        causes = (_call_fault(registry, call) for call in rule.pattern.calls)
        faults += [f"{rule.where}.match: {cause}" for cause in causes if cause]
    offers: list[tuple[Hook | None, list[str]]] = [(rule.examples, ["g", "activation", "weights"])]
    offers.append((rule.rewrite, ["g", "result", "readers", *(rule.pattern.names if rule.pattern else ())]))
    for hook, offered in offers:
        for name, parameter in hook.parameters.items() if hook else ():
            takes_all = parameter.kind is parameter.VAR_KEYWORD
            if hook and name not in offered and parameter.default is parameter.empty and not takes_all:
                hint = suggestion(name, offered) or f"; it can ask for {', '.join(offered)}"
                faults.append(f'{hook.where}: {hook.name}() asks for "{name}", which is unknown{hint}')
    return faults


def _unknown_op(registry: Registry, name: str) -> str:
    found = registry.find(name)
    return f'unknown op "{name}"' + (f' (write "{found.name}")' if found else suggestion(name, registry.names))


def _call_fault(registry: Registry, call: Call) -> str | None:
    forms = registry.forms(call.op)
    if not forms:
        return _unknown_op(registry, call.op)
    if not any(len(op.inputs) - len(op.table.optional) <= len(call.inputs) <= len(op.inputs) for op in forms):
        return f"{call.op} has the inputs {', '.join(forms[0].inputs)}, and the pattern gives {len(call.inputs)}"
    known: dict[str, Any] = {name: None for op in forms for name in (*op.attrs, *op.table.params)}
    wrong = next((name for name, _ in call.attrs if name not in known), None)
    return f'{call.op} has no attribute "{wrong}"{suggestion(wrong, known)}' if wrong else None
