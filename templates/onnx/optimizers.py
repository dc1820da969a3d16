"""ONNX's optimisers. After the rate and the step come all the weights, all the gradients, and then the states."""

from collections.abc import Iterator, Sequence

from kreg.graph.builder import Builder, Value


def _grouped(tensors: Sequence[Value], kinds: int, decay: float) -> Iterator[tuple[Value, ...]]:
    """Each weight, its gradient with the L2 penalty's, and its states."""
    count = len(tensors) // kinds
    for index in range(count):
        x, gradient, *states = tensors[index::count]
        yield x, x * decay + gradient, *states


def _by_kind(results: Sequence[Sequence[Value]]) -> list[Value]:
    return [value for kind in zip(*results, strict=True) for value in kind]


def momentum(
    g: Builder, rate: Value, step: Value, *tensors: Value, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Value]:
    share, results = g.SelectV2(g.Greater(step, 0), g.constant(beta, rate.dtype), 1), []
    for x, gradient, old in _grouped(tensors, 3, norm_coefficient):
        speed = old * alpha + gradient * share
        results.append([x - rate * (gradient + speed * alpha if mode == "nesterov" else speed), speed])
    return _by_kind(results)


def adagrad(
    g: Builder, rate: Value, step: Value, *tensors: Value, decay_factor: float, epsilon: float, norm_coefficient: float
) -> list[Value]:
    rate, results = rate / (step.astype(rate.dtype) * decay_factor + 1), []
    for x, gradient, old in _grouped(tensors, 3, norm_coefficient):
        squares = old + g.Square(gradient)
        results.append([x - rate * gradient / (g.Sqrt(squares) + epsilon), squares])
    return _by_kind(results)


def adam(
    g: Builder,
    rate: Value,
    step: Value,
    *tensors: Value,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Value]:
    first, second = (g.Sub(1, g.Pow(base, step.astype(rate.dtype))) for base in (alpha, beta))
    rate, results = g.SelectV2(g.Greater(step, 0), rate * g.Sqrt(second) / first, rate), []
    for x, gradient, old_mean, old_square in _grouped(tensors, 4, norm_coefficient):
        mean, square = old_mean * alpha + gradient * (1 - alpha), old_square * beta + g.Square(gradient) * (1 - beta)
        results.append([(x - rate * mean / (g.Sqrt(square) + epsilon)) * (1 - norm_coefficient_post), mean, square])
    return _by_kind(results)
