"""`kreg.ops.<Op>(...)`: one op, with its best known configuration, in the calling process."""

import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from kreg.cases.references import make_problem, tensorflow_names
from kreg.core.errors import KregError, suggestion
from kreg.core.problem import Problem, Tensor
from kreg.registry import Op, Registry, load_registry
from kreg.runtime.devices import pick_device
from kreg.runtime.executable import Executable
from kreg.runtime.session import Session
from kreg.store.results import Results
from kreg.tune.selection import Selector


class Ops:
    def __init__(self) -> None:
        self._executables: dict[Problem, Executable] = {}
        self._lock = threading.Lock()

    @cached_property
    def _registry(self) -> Registry:
        return load_registry()

    @cached_property
    def _session(self) -> Session:
        return Session.open(pick_device())

    def __getattr__(self, name: str) -> Callable[..., Any]:
        op = None if name.startswith("_") else self._registry.find(name)
        if op is None:
            raise AttributeError(f'the registry has no op "{name}"{suggestion(name, self._registry.ops)}')
        return partial(self._call, op)

    def _call(self, op: Op, /, **keywords: Any) -> Any:
        keywords.pop("name", None)
        given = {name: keywords.pop(theirs) for name, theirs in tensorflow_names(op).items() if theirs in keywords}
        attrs = {name: keywords.pop(theirs) for name, theirs in op.table.params.items() if theirs in keywords}
        arrays = {name: np.asarray(value) for name, value in op.flatten(given).items()}
        specs = op.group({name: Tensor(a.shape, a.dtype.name, name in op.table.weights) for name, a in arrays.items()})
        problem = make_problem(self._registry, op, {name: specs[name] for name in given}, attrs | keywords)
        with self._lock:
            session = self._session
            if problem not in self._executables:
                plan = Selector(self._registry, session.device, Results()).choose(problem).plan
                self._executables[problem] = Executable(session, plan)
            executable = self._executables[problem]
            for name, array in arrays.items():
                session.upload(executable.buffers[name], array)
            executable.pack()
            executable.enqueue()
            results = [session.download(executable.buffers[n], t.dtype, t.shape) for n, t in problem.outputs.items()]
            executable.save_binaries()
        if not results:
            raise KregError(f"{op.name} has no outputs")
        return results[0] if len(results) == 1 else tuple(results)


ops = Ops()
