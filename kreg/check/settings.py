"""How hard to test."""

import shlex
from dataclasses import dataclass
from typing import Literal

Level = Literal["quick", "default", "full"]


@dataclass(frozen=True)
class Checks:
    level: Level = "default"
    strict: bool = False  # adds NaN, infinities and empty tensors
    sanitize: bool = False  # adds small cases under Oclgrind
    fuzz: float | None = None  # seconds of random cases, in place of the designed ones
    seed: int = 0
    rtol: float | None = None
    atol: float | None = None
    draw: str | None = None  # one case that fuzzing found, in place of all others

    @property
    def drawn(self) -> bool:
        return bool(self.fuzz or self.draw)

    def as_arguments(self, draw: str | None = None) -> str:
        """The flags that give the same tests again, or just the one that a test's `draw` spells."""
        draw = draw or self.draw
        switches = {self.level: self.level != "default", "strict": self.strict, "sanitize": self.sanitize}
        values = {"seed": self.seed or None, "rtol": self.rtol, "atol": self.atol}
        case = {"draw": draw} if draw else {"fuzz": self.fuzz}
        words = [f"--{name}" for name, given in switches.items() if given]
        for name, value in (values | case).items():
            if value is not None:
                words += [f"--{name}", str(value)]
        return shlex.join(words)
