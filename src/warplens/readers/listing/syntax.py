"""Parse the text of one instruction."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypedDict

from warplens import collector
from warplens.program.arch import Arch
from warplens.program.instruction import Form
from warplens.program.operands import ZERO, Immediate, Label, Memory, Name, Operand, Register, RegisterOperand

Resolve = Callable[[str], int | None]

_SYMBOL = r"[\w$.@]+"
_INSTRUCTION = re.compile(r"(?:[@#] ?(!? ?U?P[0-9T]) )?([A-Z][A-Z0-9_]*)((?:\.\w+)*)(?: (.*))?")
_OPERAND = re.compile(
    r"""(?P<minus>-(?=[|a-zA-Z])(?!INF|.NAN))?(?P<invert>[~!])?(?P<bar>\|)?
    (?:(?:(?:c\ ?\[(?P<bank>\w{1,8})\]|desc\[(?P<descriptor>UR\d{1,3})\])\ ?)?\[(?P<inside>[^][]*)\]
      |(?P<register>(?:U?R(?:\d{1,3}|Z)|U?P[0-9T]|B\d\d?|pt)\b)
      |(?P<hexadecimal>-?0[xX][0-9a-fA-F]{1,16}\b)
      |(?P<decimal>[-+]?(?:\d{1,40}(?:\.\d*)?(?:e[-+]?\d+)?|INF|[QS]?NAN)(?![\w]))
      |(?P<part>32@lo|32@hi|`)\((?P<expression>(?:[^(),]|\([^(),]*\))*)\)
      |(?P<name>\{[\d, ]*\}|[\w$.]+(?:\[[^][]*\])*))
    (?P<inner>(?:\.\w+)*)(?(bar)\|)(?P<outer>(?:\.\w+)*)\ ?(?:,\ ?(?=.)|(?<=\ )|$)""",
    re.VERBOSE,
)
_TERM = re.compile(r"\+?(?:(U?R(?:\d{1,3}|Z))((?:\.\w+)*)|(-?)(0[xX][0-9a-fA-F]{1,16}|\d{1,20}))(?=[-+]|$)")
_REGISTER = re.compile(r"([A-Z]+?)(\d+|Z|T)")
# For the architectures below each number: the bit at which a literal starts, and the sign bit of a short literal.
_LITERAL_PLACES = {32: (26, 45), 50: (23, 59), 70: (20, 56), 1000: (32, 63)}
_SYMBOLIC_OFFSET = re.compile(r"(?P<start> \[[\w.+]*)`\((?P<expression>[^][]*)\)\]")
_SYMBOLIC_CONSTANT = re.compile(rf"\bc\[(?P<index>[\w.+]*)`\((?P<expression>\(?(?P<symbol>{_SYMBOL})[^][]*)\)\]")
_SUMMAND = re.compile(rf"([-+]?)\s*\(*\s*({_SYMBOL})")


class UnreadableError(ValueError):
    """The text is not an instruction."""


class _SymbolUse(NamedTuple):
    """An operand that names a symbol. `part` says whether it takes the whole address or one word."""

    position: int
    part: str
    expression: str


class _Parsed(NamedTuple):
    """An instruction whose symbols are not resolved yet. `reuse` has the positions of its `.reuse` operands."""

    form: Form
    symbols: tuple[_SymbolUse, ...]
    reuse: tuple[int, ...]


class _Signs(TypedDict):
    """The keyword arguments that every kind of operand takes."""

    negated: bool
    inverted: bool
    absolute: bool
    suffixes: tuple[str, ...]


def tidy(text: str) -> str:
    """Normalise an instruction's spacing, so that it has only one spelling."""
    text = " ".join(text.split())
    text = re.sub(r" ?, ?", ", ", text).replace("] [", "][").replace("[ ", "[").replace(" ]", "]")
    text = text.replace("NAN .", "NAN.").replace("INF .", "INF.")
    return "@" + text[1:] if text.startswith("#") else text


def parse(text: str, resolve: Resolve) -> Form:
    """Parse a tidied instruction. `resolve` returns the address of a label or symbol, or None if it is unknown."""
    parsed = _parse(_with_offsets(text, resolve) if "`" in text else text)
    if not parsed.symbols:
        return parsed.form
    operands = list(parsed.form.operands)
    for position, part, expression in parsed.symbols:
        operands[position] = _resolved(operands[position], part, expression, resolve)
    form = parsed.form._replace(operands=tuple(operands))
    collector.exempt((form, form.operands, *form.operands))
    return form


def parse_plain(text: str) -> tuple[Form, tuple[int, ...]] | None:
    """Return an instruction's form and reused operands if its text alone gives them: it has no symbol and no NaN."""
    if "`" in text or "NAN" in text:
        return None
    try:
        form, symbols, reuse = _parse(text)
    except UnreadableError:
        return None
    return None if symbols else (form, reuse)


def _with_offsets(text: str, resolve: Resolve) -> str:
    """Resolve the symbols that stand as offsets in addresses, which occur in code that has not been linked.

    The symbol of a constant also gives its bank, which is resolved as `symbol@bank`.
    """

    def offset(found: re.Match[str]) -> str:
        value = evaluate(found["expression"], resolve)
        return found[0] if value is None else f"{found['start']}{value:#x}]"

    def constant(found: re.Match[str]) -> str:
        bank = resolve(f"{found['symbol']}@bank")
        value = evaluate(found["expression"], resolve)
        return found[0] if bank is None or value is None else f"c[{bank:#x}][{found['index']}{value:#x}]"

    return _SYMBOLIC_CONSTANT.sub(constant, _SYMBOLIC_OFFSET.sub(offset, text))


def reused_operands(text: str) -> tuple[int, ...]:
    """Return the positions of the operands that are marked `.reuse`."""
    return _parse(text).reuse


def operand_texts(text: str) -> list[str]:
    """Return the text of each operand of an instruction that has been parsed before."""
    found = _INSTRUCTION.fullmatch(text)
    return [token[0].strip(" ,") for token in _OPERAND.finditer(found[4] or "")] if found else []


@functools.lru_cache(maxsize=1 << 16)
def _parse(text: str) -> _Parsed:
    """Parse an instruction's text, leaving its symbols unresolved."""
    found = _INSTRUCTION.fullmatch(text)
    if not found:
        raise UnreadableError("expected an opcode in capitals, then its operands")
    guard = RegisterOperand(_register(found[1].lstrip("! ")), inverted="!" in found[1]) if found[1] else None
    operands: list[Operand] = []
    symbols = []
    reuse = []
    rest = found[4] or ""
    position = 0
    while position < len(rest):
        token = _OPERAND.match(rest, position)
        if not token:
            raise UnreadableError(f"expected an operand at `{rest[position:]}`")
        if token["part"] or token["name"] and re.fullmatch(r"[A-Za-z_$.][\w$.]*", token["name"]):
            symbols.append(_SymbolUse(len(operands), token["part"] or "`", token["expression"] or token["name"]))
        if ".reuse" in token[0]:
            reuse.append(len(operands))
        operands.append(_shared_operand(token[0]))
        position = token.end()
    form = Form(guard, found[2], tuple(found[3].split(".")[1:]), tuple(operands))
    parsed = _Parsed(form, tuple(symbols), tuple(reuse))
    collector.exempt((parsed, form, form.operands, parsed.symbols, *symbols))
    return parsed


@functools.lru_cache(maxsize=1 << 14)
def _shared_operand(text: str) -> Operand:
    collector.exempt((operand := _operand(text),))
    return operand


def _operand(text: str) -> Operand:
    token = _OPERAND.match(text.rstrip(", "))
    assert token
    suffixes = (token["inner"] + token["outer"]).split(".")
    signs = _Signs(
        negated=bool(token["minus"]) != ("NEG" in suffixes),
        inverted=bool(token["invert"]),
        absolute=bool(token["bar"]),
        suffixes=tuple(suffix for suffix in suffixes if suffix not in ("", "reuse", "NEG")),
    )
    if token["register"]:
        return RegisterOperand(_register(token["register"].upper()), **signs)
    if token["hexadecimal"]:
        return Immediate(token["hexadecimal"], int(token["hexadecimal"], 16), **signs)
    if token["decimal"]:
        return Immediate(token["decimal"], **signs)
    if token["inside"] is None:
        return Name((token["expression"] or token["name"] or "").replace(" ", ""), **signs)
    if "`" in token["inside"] or "@" in token["inside"]:
        return Name(token[0].strip(", "))
    bank = _integer(token["bank"]) if token["bank"] else None
    descriptor = _register(token["descriptor"]) if token["descriptor"] else None
    return Memory(*_address(token["inside"].replace(" ", "")), bank, descriptor, **signs)


def _integer(text: str) -> int:
    try:
        return int(text, 16 if text[:2].lower() == "0x" else 10)
    except ValueError:
        raise UnreadableError(f"expected a number at `{text}`") from None


@functools.lru_cache(maxsize=1 << 10)
def _register(text: str) -> Register:
    found = _REGISTER.fullmatch(text)
    assert found
    return Register(found[1], ZERO if found[2] in "ZT" else int(found[2]))


def _address(text: str) -> tuple[tuple[RegisterOperand, ...], int]:
    """Parse the text between an address's brackets into its registers and its offset."""
    terms = []
    offset = 0
    position = 0
    while position < len(text) or not position:
        found = _TERM.match(text, position)
        if not found:
            raise UnreadableError(f"expected registers and an offset in `[{text}]`")
        if found[1]:
            suffixes = tuple(suffix for suffix in found[2].split(".")[1:] if suffix != "reuse")
            terms.append(RegisterOperand(_register(found[1]), suffixes=suffixes))
        else:
            offset += -_integer(found[4]) if found[3] else _integer(found[4])
        position = found.end()
    return tuple(terms), offset


def evaluate(expression: str, resolve: Resolve) -> int | None:
    """Evaluate a sum of numbers and symbols. Return None if a symbol is unknown."""
    total = 0
    expression = re.sub(rf"fun@fdesc\(({_SYMBOL})\)", r"\1@fdesc", expression)  # This spells a kernel's handle.
    for sign, symbol in _SUMMAND.findall(expression):
        value = _integer(symbol) if re.fullmatch(r"0x[0-9a-fA-F]{1,16}|\d{1,20}", symbol) else resolve(symbol)
        if value is None:
            return None
        total += -value if sign == "-" else value
    return total


def _resolved(unresolved: Operand, part: str, expression: str, resolve: Resolve) -> Operand:
    """Replace a symbolic operand by its address, or by one word of that. An unknown symbol stays as it is."""
    if (total := evaluate(expression, resolve)) is None:
        return unresolved
    if part == "`":
        return Label(total) if _SUMMAND.search(expression) else unresolved
    word = total >> 32 * (part == "32@hi") & 0xFFFFFFFF
    return Immediate(hex(word), word)


def with_exact_nan(form: Form, encoding: int, arch: Arch) -> Form:
    """Give a NaN literal its bits from the encoding, because listings print every NaN alike."""
    literals = [operand for operand in form.operands if isinstance(operand, Immediate)]
    if len(literals) != 1 or "NAN" not in literals[0].text:
        return form
    start, sign = next(places for until, places in _LITERAL_PLACES.items() if arch.number < until)
    if arch.independent_threads or form.opcode.endswith("32I"):
        bits = encoding >> start & 0xFFFFFFFF
    else:
        bits = (encoding >> sign & 1) << 19 | encoding >> start & 0x7FFFF
    exact = replace(literals[0], bits=bits)
    return form._replace(operands=tuple(exact if operand is literals[0] else operand for operand in form.operands))
