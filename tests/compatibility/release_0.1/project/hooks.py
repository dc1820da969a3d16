import kreg
from kreg.core.sample import Sample


def shape(x):
    if x.rank != 2:
        raise kreg.KregError("x must be a matrix")
    return {"y": x.shape[:-1], "length": x.shape[-1]}


def reference(x, gain):
    return gain * (x * x).sum(axis=-1)


def samples(pick):
    x = (pick.size("rows", most=9), pick.size("length", long=500))
    return Sample({"x": x}, {"gain": pick.choice("gain", [1.0, 2.0])})


def from_row(rows: int, columns: int, batch: int, gain: float = 1.0) -> Sample:
    return Sample({"x": (batch * rows, columns)}, {"gain": gain})


def estimate(x, WG):
    return x.size / WG


def square(g, x):
    return g.Square(x)


def examples(g, activation):
    yield g.Pow(activation((4, 33)), 2.0)


def scaled(g, x, *, gain=1.0):
    return g.Tanh(x) * gain
