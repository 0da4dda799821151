"""Write LLVM IR as text, which is several times quicker than building it from objects."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from warplens.native.decorators import NativeFunction, symbol
from warplens.native.records import Record, offset_of

ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
ALIGNED_STACK = "alignstack(64)"
"""The attribute for a function that spills vectors. Without it, LLVM lets them straddle cache lines."""


def vector(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>"


def words(values: Sequence[int], element: str = "i32") -> str:
    """Return the text of a constant vector."""
    return "<" + ", ".join(f"{element} {value}" for value in values) + ">"


def overload(type: str) -> str:
    """Return a type as it is spelled in the name of an overloaded intrinsic."""
    lanes, _, element = type.strip("<>").rpartition(" x ")
    return (f"v{lanes}" if lanes else "") + {"half": "f16", "float": "f32", "double": "f64"}.get(element, element)


class FunctionWriter:
    """Builds the text of one LLVM function. Values, types and labels are all passed as their text.

    `imports` has the outside symbols that the function uses, other than LLVM's own. `current` is the label of the basic
    block that is being written.
    """

    def __init__(self, name: str, result: str, parameters: Sequence[str], attributes: str = "") -> None:
        self.name = name
        self.imports: set[str] = set()
        self.declarations: dict[str, str] = {}
        self.current = "entry"
        self.is_private = False
        self._lines = [f'{result} @"{name}"({", ".join(parameters)}) {ATTRIBUTES} {attributes} {{', "entry:"]
        self._count = 0
        self._tables: dict[tuple[int, ...], str] = {}

    def fresh(self, stem: str = "b") -> str:
        """Return a name that is not used yet, by default for a label."""
        self._count += 1
        return f"{stem}{self._count}"

    def value(self, expression: str) -> str:
        """Append an instruction that has a result, and return the result's name."""
        name = self.fresh("%v")
        self._lines.append(f"{name} = {expression}")
        return name

    def do(self, statement: str) -> None:
        """Append a line as it is."""
        self._lines.append(statement)

    def variable(self, type: str) -> str:
        """Allocate a stack slot in the entry block, and return its pointer."""
        name = self.fresh("%v")
        self._lines.insert(2, f"{name} = alloca {type}, align 64" if "<" in type else f"{name} = alloca {type}")
        return name

    def start(self, label: str) -> None:
        """Begin the basic block with a label."""
        self._lines.append(f"{label}:")
        self.current = label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, test: str, yes: str, no: str) -> None:
        self.do(f"br i1 {test}, label %{yes}, label %{no}")

    def require(self, test: str, otherwise: str, likely: bool = True) -> None:
        """Go on in a new basic block if `test` holds, and else branch to `otherwise`.

        `likely` tells LLVM that it will hold.
        """
        label = self.fresh()
        self.do(f"br i1 {test}, label %{label}, label %{otherwise}" + (", !prof !0" if likely else ""))
        self.start(label)

    @contextmanager
    def loop(self, numbers: range) -> Iterator[str]:
        """Emit a loop over some numbers, of which there must be at least one. The `with` statement emits its body."""
        before = self.current
        top, back, following = self.fresh(), self.fresh(), self.fresh("%v")
        self.jump(top)
        self.start(top)
        number = self.value(f"phi i64 [{numbers.start}, %{before}], [{following}, %{back}]")
        yield number
        self.jump(back)
        self.start(back)
        self.do(f"{following} = add i64 {number}, {numbers.step}")
        self.require(self.value(f"icmp eq i64 {number}, {numbers[-1]}"), top, likely=False)

    def call(self, result: str, name: str, *arguments: tuple[str, str], attributes: str = "") -> str:
        """Declare and call a function. Each argument is a type and a value."""
        if not name.startswith("llvm."):
            self.imports.add(name)
        self.declarations[name] = f'declare {result} @"{name}"({", ".join(type for type, _ in arguments)})'
        text = f'call {result} @"{name}"({", ".join(f"{type} {value}" for type, value in arguments)}) {attributes}'
        if result != "void":
            return self.value(text)
        self.do(text)
        return ""

    def external(self, name: str) -> str:
        """Return the address of an outside symbol that this function does not call."""
        self.imports.add(name)
        self.declarations[name] = f'@"{name}" = external constant i32'
        return f'@"{name}"'

    def call_native(self, function: NativeFunction, *arguments: str | int) -> str:
        return self.call("i64", symbol(function), *(("i64", str(argument)) for argument in arguments))

    def at(self, pointer: str, offset: int | str) -> str:
        """Add an offset in bytes to a pointer."""
        return self.value(f"getelementptr i8, ptr {pointer}, i64 {offset}")

    def load(self, type: str, pointer: str, offset: int | str = 0, align: int = 4) -> str:
        return self.value(f"load {type}, ptr {self.at(pointer, offset) if offset else pointer}, align {align}")

    def store(self, type: str, value: str | int, pointer: str, offset: int | str = 0, align: int = 4) -> None:
        self.do(f"store {type} {value}, ptr {self.at(pointer, offset) if offset else pointer}, align {align}")

    def word(self, pointer: str, index: str) -> str:
        """Load an element of an array of i32."""
        return self.load("i32", self.value(f"getelementptr i32, ptr {pointer}, i64 {index}"))

    def table(self, values: Sequence[int]) -> str:
        """Define a constant array of i32, and return its address."""
        name = self._tables.setdefault(tuple(values), f'@"{self.name}.{len(self._tables)}"')
        self.declarations[name] = f"{name} = private constant [{len(values)} x i32] [{words(values)[1:-1]}], align 64"
        return name

    def prefetch(self, pointer: str) -> None:
        self.call("void", "llvm.prefetch.p0", ("ptr", pointer), ("i32", "0"), ("i32", "3"), ("i32", "1"))

    def field(self, type: str, pointer: str, record: type[Record], field: str) -> str:
        """Load a field of the record at `pointer`."""
        return self.load(type, pointer, offset_of(record, field))

    def splat(self, element: str, value: str, lanes: int) -> str:
        """Broadcast a scalar to a vector."""
        type = vector(element, lanes)
        single = self.value(f"insertelement {type} poison, {element} {value}, i32 0")
        return self.value(f"shufflevector {type} {single}, {type} poison, {vector('i32', lanes)} zeroinitializer")

    def pick(self, element: str, lanes: int, first: str, indices: Sequence[int], second: str = "poison") -> str:
        """Make a vector from the lanes at `indices` of one or two vectors that have `lanes` lanes each."""
        type = vector(element, lanes)
        return self.value(
            f"shufflevector {type} {first}, {type} {second}, {vector('i32', len(indices))} {words(indices)}"
        )

    def concatenate(self, element: str, lanes: int, parts: Sequence[str]) -> str:
        """Join vectors of `lanes` lanes each. Their number must be a power of two."""
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.pick(element, lanes, a, range(2 * lanes), b) for a, b in pairs]
            lanes = 2 * lanes
        return parts[0]

    def lowest_lane(self, mask: str, may_be_empty: bool = False) -> str:
        """Return the position of a mask's lowest bit, as an i32. An empty mask gives 32, and needs `may_be_empty`."""
        return self.call("i32", "llvm.cttz.i32", ("i32", mask), ("i1", "false" if may_be_empty else "true"))

    def widen(self, word: str) -> str:
        """Zero-extend an i32 to an i64."""
        return self.value(f"zext i32 {word} to i64")

    def narrow(self, wide: str) -> str:
        """Truncate an i64 to an i32."""
        return self.value(f"trunc i64 {wide} to i32")

    def has_remainder(self, word: str, power_of_two: int, remainder: int) -> str:
        """Test whether `word % power_of_two == remainder`."""
        low_bits = self.value(f"and i32 {word}, {power_of_two - 1}")
        return self.value(f"icmp eq i32 {low_bits}, {remainder}")

    def ends_within(self, offset: str, size: int | str, limit: str) -> str:
        """Test whether `offset + size <= limit`."""
        end = self.value(f"add i64 {offset}, {size}")
        return self.value(f"icmp ule i64 {end}, {limit}")

    def text(self) -> str:
        return ("define internal " if self.is_private else "define ") + "\n".join([*self._lines, "}"])


def module(functions: Sequence[FunctionWriter]) -> tuple[str, list[str]]:
    """Return the text of a module with these functions, and the symbols that it needs from outside."""
    defined = {function.name for function in functions}
    declarations = {name: text for f in functions for name, text in f.declarations.items() if name not in defined}
    likely = '!0 = !{!"branch_weights", i32 1000, i32 1}'
    text = "\n".join([*(function.text() for function in functions), *declarations.values(), likely])
    return text, sorted({name for function in functions for name in function.imports} - defined)
