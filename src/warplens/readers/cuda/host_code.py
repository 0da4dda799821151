"""Remove the host code from a CUDA file, since NVRTC compiles only device code. Every line keeps its number."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_OPAQUE = re.compile(
    r'//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\w)\'(?:\\.|[^\'\\\n])*\''
    r"|^[ \t]*#(?:\\\n|[^\n])*",
    re.DOTALL | re.MULTILINE,
)
_DEVICE = re.compile(r"__(?:global|device|constant|shared|managed)__")
_SCOPE = re.compile(r"\s*(?:(?:inline\s+)?namespace\b[\w:\s]*|extern\s*)")
_PLAIN_FUNCTION = re.compile(r"\s*(?:template\s*<[^{};]*?>)?[\w:<>,*&\s]*?\w[\s*&>]+\w+\s*\([^{};]*\)\s*\{")
_MAY_BE_FOR_DEVICE = re.compile(r"\b(?:constexpr|consteval|struct|class|union|[A-Z][A-Z0-9_]+)\b")
_LAUNCH = re.compile(r"([A-Za-z_][\w:]*\s*<[^;{}()]{1,200}?>)\s*<<<")


class Declaration(NamedTuple):
    """A top-level declaration: its extent in the text, and its code without comments, strings or directives."""

    start: int
    end: int
    code: str


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _only_code(text: str) -> str:
    """Replace comments, literals and preprocessor directives by spaces."""
    return _OPAQUE.sub(lambda found: _blank(found[0]), text)


def _declarations(text: str) -> Iterator[Declaration]:
    """Yield the declarations at the top level, or directly inside a namespace."""
    code = _only_code(text)
    start = 0
    depth = 0
    for found in re.finditer(r"[{};]", code):
        mark = found[0]
        end = found.end()
        if not depth and (mark == "}" or mark == "{" and _SCOPE.fullmatch(code, start, end - 1)):
            start = end
            continue
        depth += (mark == "{") - (mark == "}")
        head = code[start:end].partition("{")[0] if not depth else ""
        if not depth and (mark == ";" or "(" in head and "=" not in head.partition("(")[0].rpartition(">")[2]):
            yield Declaration(end - len(code[start:end].lstrip()), end, code[start:end])
            start = end


def _without(text: str, unwanted: list[Declaration]) -> str:
    """Replace some declarations by spaces, but keep the preprocessor directives inside them."""
    pieces = []
    position = 0
    for start, end, _ in unwanted:
        kept = (line if re.match(r"\s*#.*[^\\]$", line) else _blank(line) for line in text[start:end].split("\n"))
        pieces += [text[position:start], "\n".join(kept)]
        position = end
    return "".join(pieces) + text[position:]


def _device_words(text: str) -> re.Pattern[str]:
    """Return a pattern for the keywords that mark device code, and for the file's macros that expand to them."""
    macros = re.findall(r"#\s*define\s+(\w+)((?:\\\n|[^\n])*)", text)
    return re.compile("|".join([_DEVICE.pattern, *(rf"\b{name}\b" for name, body in macros if _DEVICE.search(body))]))


def without_host_functions(text: str) -> str:
    """Remove the functions that are clearly host code."""
    device = _device_words(text)

    def is_host(code: str) -> bool:
        head = code.partition("(")[0]
        return (
            not device.search(code) and not _MAY_BE_FOR_DEVICE.search(head) and bool(_PLAIN_FUNCTION.match(code[:2000]))
        )

    return _without(
        text, [d for d in _declarations(text) if "<<<" in d.code and not device.search(d.code) or is_host(d.code)]
    )


def without_lines(text: str, lines: Collection[int]) -> str:
    """Remove the declarations that contain these lines, unless they are marked as device code."""
    device = _device_words(text)
    unwanted = []
    for declaration in _declarations(text):
        first = text.count("\n", 0, declaration.start) + 1
        last = first + text.count("\n", declaration.start, declaration.end)
        if any(first <= line <= last for line in lines) and not device.search(declaration.code):
            unwanted.append(declaration)
    return _without(text, unwanted)


def launched_templates(text: str) -> list[str]:
    """Return the template kernels that the file launches with explicit arguments, such as `sum<float>`."""
    return (
        list(dict.fromkeys(" ".join(name.split()) for name in _LAUNCH.findall(_only_code(text))))
        if "<<<" in text
        else []
    )
