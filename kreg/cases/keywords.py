"""The -k filter: parts of names, joined by and, or, not and brackets."""

import re
from collections.abc import Callable

from kreg.core.errors import KregError

Matcher = Callable[[str], bool]
_MAX_WORDS = 200


def keyword_matcher(expression: str) -> Matcher:
    """Words match anywhere in a name, in any letter case. An empty expression matches every name."""
    words = re.findall(r"[()]|[^\s()]+", expression.lower())

    def refuse(cause: str) -> KregError:
        return KregError(f"""-k "{expression}": {cause}; write it as in -k "edge and not (tiny or large)\"""")

    def joined(joint: str, part: Callable[[], Matcher], combine: Callable[..., bool]) -> Matcher:
        parts = [part()]
        while words and words[0] == joint:
            words.pop(0)
            parts.append(part())
        return lambda name: combine(matches(name) for matches in parts)

    def alternatives() -> Matcher:
        return joined("or", lambda: joined("and", term, all), any)

    def term() -> Matcher:
        if not words or words[0] in ("and", "or", ")"):
            raise refuse("a word is missing")
        word = words.pop(0)
        if word == "not":
            negated = term()
            return lambda name: not negated(name)
        if word != "(":
            return lambda name: word in name
        inner = alternatives()
        if not words or words.pop(0) != ")":
            raise refuse('")" is missing')
        return inner

    if not words:
        return lambda name: True
    if len(words) > _MAX_WORDS or words.count("(") > _MAX_WORDS // 10:
        raise refuse(f"it has more than {_MAX_WORDS} words or {_MAX_WORDS // 10} brackets")
    matcher = alternatives()
    if words:
        raise refuse(f'"{words[0]}" needs "and" or "or" before it')
    return lambda name: matcher(name.lower())
