"""Shape tables for elementwise ops."""

from kreg.core.sample import Sample


def unary_row(rows: int, columns: int, batch: int) -> Sample:
    return Sample({"x": (batch * rows, columns)})


def binary_row(rows: int, columns: int, batch: int, b_rows: int = 0, b_columns: int = 0) -> Sample:
    """A 1 for `b_rows` or `b_columns` broadcasts `b` along that axis."""
    return Sample(
        {"a": (batch, rows, columns), "b": (1 if b_rows == 1 else batch, b_rows or rows, b_columns or columns)}
    )
