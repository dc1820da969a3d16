"""What a mapping takes for granted about a tensor's values. It is checked in each call."""

from dataclasses import dataclass

from kreg.core.case import Array
from kreg.core.errors import KregError


class OutOfRange(KregError):
    """A call's values are not those that its graph was bound for."""


@dataclass(frozen=True)
class RangeCheck:
    name: str  # the tensor's
    low: int
    high: int
    what: str

    def __call__(self, array: Array) -> None:
        if (outside := array[(array < self.low) | (array > self.high)]).size:
            allowed = self.low if self.low == self.high else f"from {self.low} to {self.high}"
            raise OutOfRange(f"{self.what} must be {allowed}, not {outside.flat[0]}")
