"""Compares the parameters of a user's kernel with its launch. A driver that is given the wrong kind may crash."""

import re
from collections.abc import Mapping, Sequence

from kreg.codegen.ctext import without_comments
from kreg.core.errors import BuildError
from kreg.core.layout import Layout
from kreg.core.plan import Scalar

_IMAGE_RANKS = {"image2d_t": 2, "image1d_buffer_t": 1}
_KINDS = ("a buffer", "a 1-D image (image1d_buffer_t)", "a 2-D image (image2d_t)")
_EXAMPLES = {1: "texels", 2: "slices"}


def parameter_types(source: str, entry: str, count: int) -> list[str]:
    """For each parameter: its image or sampler type, "*" for a pointer, or "" if the text does not say."""
    pattern = rf"\b{re.escape(entry)}\s*\(((?:[^()#{{}};]|\([^()#]*\))*)\)\s*\{{"
    definitions = [
        re.sub(r"\([^()]*\)", "", found).split(",") for found in re.findall(pattern, without_comments(source))
    ]
    if not definitions or any(len(parameters) != count for parameters in definitions):
        return [""] * count

    def type_of(parameter: str) -> str:
        found = re.search(r"\b(?:image[123]d\w*_t|sampler_t)\b|\*", parameter)
        return found[0] if found else ""

    alternatives = ({type_of(parameter) for parameter in column} for column in zip(*definitions, strict=True))
    return [types.pop() if len(types) == 1 else "" for types in alternatives]


def image_views(
    source: str, entry: str, args: Sequence[str | Scalar], layouts: Mapping[str, Layout], where: str
) -> list[int]:
    """The positions of the buffers that the kernel takes as 1-D images. Raises BuildError if an argument cannot fit."""
    views = []
    for at, (arg, taken) in enumerate(zip(args, parameter_types(source, entry, len(args)), strict=True)):
        about = f"{where}: argument {at + 1} of {entry}"
        if taken == "sampler_t":
            raise BuildError(f"{about} is a sampler; declare it in the source instead, as `__constant sampler_t`")
        if taken not in ("", "*", *_IMAGE_RANKS):
            raise BuildError(f"{about} is an {taken}; kreg has image2d_t and image1d_buffer_t")
        wanted = _IMAGE_RANKS.get(taken, 0)
        if isinstance(arg, Scalar):
            if wanted:
                raise BuildError(f"{about} is an {taken}, and its launch gives a scalar")
            continue
        given = layouts[arg].image_rank if arg in layouts else 0
        if wanted and arg not in layouts:
            raise BuildError(f"{about} is an {taken}, and {arg} has no layout; {_advice(arg, wanted)}")
        # The buffer under a 1-D image may be passed as itself, as when a launch packs it.
        if taken and wanted != given and (wanted, given) != (0, 1):
            cause = f'the layout of {arg}, "{layouts[arg].order}", is {_KINDS[given]}'
            raise BuildError(f"{about} is {_KINDS[wanted]}, and {cause}; a layout has a | for each axis of its image")
        if given == 1 and taken != "*":
            views.append(at)
    return views


def _advice(name: str, image_rank: int) -> str:
    order = "n h w c -> n h | c/4 w | c%4" if image_rank == 2 else "r s c k -> k/4 r s c | k%4"
    return (
        f'add layouts = {{ {name} = "{_EXAMPLES[image_rank]}" }} to the kernel\'s entry, '
        f'or name your own [layout.NAME] with an order such as "{order}"'
    )
