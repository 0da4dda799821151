"""Look up the explanations of modifiers in `modifiers.toml`. The tests check that file against the definitions."""

import functools
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

from warplens.isa.registry import Definition

_KINDS = {"U": "unsigned integer", "S": "signed integer", "F": "float", "": "integer"}


@functools.cache
def glossary() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("modifiers.toml").read_text(encoding="utf-8"))


def meanings(definition: Definition, modifiers: Sequence[str]) -> list[str | None]:
    """Explain each of an instruction's modifiers. A modifier that the glossary lacks gives None."""
    own = glossary().get(definition.define.__name__, {})
    groups = (glossary()["groups"][name] for name in own.get("uses", ()))
    return list(_looked_up([own, *groups, glossary()["everywhere"]], modifiers))


def suffix_meaning(suffix: str) -> str | None:
    """Explain a suffix on an operand, such as `.H1`."""
    return next(_looked_up([glossary()["suffixes"]], [suffix]))


def _looked_up(tables: list[dict[str, Any]], modifiers: Sequence[str]) -> Iterator[str | None]:
    """Yield the first explanation whose key matches each modifier.

    An entry with a list of texts gives them to successive matches, such as a conversion's two types.
    """
    entries = [(key, texts) for table in tables for key, texts in table.items() if key != "uses"]
    earlier: Counter[str] = Counter()
    for modifier in modifiers:
        for key, texts in entries:
            if found := re.fullmatch(key, modifier):
                text = texts if isinstance(texts, str) else texts[min(earlier[key], len(texts) - 1)]
                earlier[key] += 1
                name = _type_name(modifier)
                article = "an" if re.match(r"8|[AEIOU]", name) else "a"
                yield text.format(modifier, *found.groups(), type=f"{name}s", one=f"{article} {name}")
                break
        else:
            yield None


def _type_name(modifier: str) -> str:
    """Spell out a type modifier: `U16x2` is a "packed 16-bit unsigned integer"."""
    element, _, count = modifier.partition("x")
    plain = re.fullmatch(r"([USF]?)(\d+)", element)
    name = f"{plain[2]}-bit {_KINDS[plain[1]]}" if plain else f"{element} float"
    return f"packed {name}" if count else name
