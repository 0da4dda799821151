"""cuRAND's generators, their options, and the functions that fill an array from one."""

import functools
from collections.abc import Callable

import numpy as np

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api, current_context
from warplens.dropin.libraries.curand import engines
from warplens.dropin.libraries.curand.distributions import Distribution
from warplens.dropin.libraries.datatypes import Array
from warplens.dropin.libraries.lapack import require_scipy
from warplens.dropin.libraries.operands import compute, vector
from warplens.dropin.libraries.statuses import require_or
from warplens.dropin.libraries.versions import version_number, version_part
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.streams import Stream
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, LibraryFailure, require, unsupported

_ENGINES: dict[int, type[engines.Lanes] | None] = {
    C.CURAND_RNG_PSEUDO_DEFAULT: engines.Xorwow,
    C.CURAND_RNG_PSEUDO_XORWOW: engines.Xorwow,
    C.CURAND_RNG_PSEUDO_PHILOX4_32_10: engines.Philox,
    C.CURAND_RNG_QUASI_DEFAULT: None,
    C.CURAND_RNG_QUASI_SOBOL32: None,
}
"""The pseudorandom engine of each kind of generator that is modelled. Those without one have Sobol's sequence."""
_USUAL_ORDERINGS = C.CURAND_ORDERING_PSEUDO_BEST, C.CURAND_ORDERING_PSEUDO_DEFAULT, C.CURAND_ORDERING_PSEUDO_LEGACY
_MOST_DIMENSIONS = 20000


class Generator(HandleObject):
    """A generator without a stream works on the host.

    The position moves when a call is made, and the lanes move when its command runs, so a graph draws new numbers.
    """

    def __init__(self, engine: type[engines.Lanes] | None, stream: Stream | None) -> None:
        super().__init__()
        self.engine, self.stream = engine, stream
        self.seed = self._position = self._offset = 0
        self.ordering = C.CURAND_ORDERING_PSEUDO_DEFAULT
        self.dimensions = 1
        self._lanes: engines.Lanes | None = None
        self._has_memory = False

    def set_offset(self, offset: int) -> None:
        self._lanes, self._position, self._offset = None, offset, offset

    def restart(self) -> None:
        """A new seed or ordering does not go back to the offset: cuRAND adds the groups that have been used up.

        If that sum is zero, it keeps its place in the first group.
        """
        width = self.engine.width if self.engine else 1
        self._offset += self._position // width - self._offset // width
        self._lanes, self._position = None, self._offset or self._position

    def prepare(self, system: System) -> None:
        """A generator allocates its state when it is first used, which a capture forbids."""
        if self.stream and not self._has_memory:
            try:
                system.refuse_unsafe_call()
            except Failure:
                raise LibraryFailure(C.CURAND_STATUS_ALLOCATION_FAILED) from None
        self._has_memory = True

    def reserve(self, count: int, distribution: Distribution) -> Callable[[], Array]:
        """Move past some numbers, and return the function that computes them."""
        first, dimensions = self._position, self.dimensions
        if not self.engine:
            self._position += count // dimensions
            return lambda: distribution.of_quasirandom(engines.sobol(dimensions, first, count // dimensions))
        lanes = self._lanes = self._lanes or self.engine(self.seed, first)
        group = max(lanes.width, 2 if distribution.normal else 1)
        lane, skipped = divmod(first, lanes.width)
        self._position += count * lanes.width // group
        groups, rest = divmod(skipped + count, group)
        steps = group * distribution.words_per_number // lanes.width
        words = functools.partial(lanes.groups, lane % lanes.count, groups + bool(rest), steps, not rest)
        return lambda: distribution.of_pseudorandom(words())[skipped : skipped + count]


@api("curandCreateGenerator curandCreateGeneratorHost")
def create(out: Pointer, kind: int, *, system: System, call: ApiCall) -> None:
    names = abi.names("CURAND_RNG_")
    require_or(C.CURAND_STATUS_TYPE_ERROR, kind in names)
    if kind not in _ENGINES:
        raise unsupported(names[kind])
    if not _ENGINES[kind]:
        require_scipy(call)
    is_on_host = call.name.endswith("Host")
    stream = None if is_on_host else system.default_stream(current_context(system, call), per_thread=False)
    out[0] = Generator(_ENGINES[kind], stream).handle


@api("curandDestroyGenerator")
def destroy(generator: Generator) -> None:
    generator.release()


@api("curandSetStream")
def set_stream(generator: Generator, stream: Stream) -> None:
    generator.stream = generator.stream and stream


@api("curandSetPseudoRandomGeneratorSeed")
def set_seed(generator: Generator, seed: int) -> None:
    require_or(C.CURAND_STATUS_TYPE_ERROR, generator.engine)
    if seed != generator.seed:
        generator.seed = seed
        generator.restart()


@api("curandSetGeneratorOffset")
def set_offset(generator: Generator, offset: int) -> None:
    generator.set_offset(offset)


@api("curandSetGeneratorOrdering")
def set_ordering(generator: Generator, ordering: int) -> None:
    if generator.engine and ordering in (C.CURAND_ORDERING_PSEUDO_SEEDED, C.CURAND_ORDERING_PSEUDO_DYNAMIC):
        raise unsupported(abi.names("CURAND_ORDERING_")[ordering])
    require(ordering in _USUAL_ORDERINGS if generator.engine else ordering == C.CURAND_ORDERING_QUASI_DEFAULT)
    if generator.engine and ordering != generator.ordering:
        generator.ordering = ordering
        generator.restart()


@api("curandSetQuasiRandomGeneratorDimensions")
def set_dimensions(generator: Generator, dimensions: int) -> None:
    require_or(C.CURAND_STATUS_TYPE_ERROR, not generator.engine)
    require(1 <= dimensions <= _MOST_DIMENSIONS)
    generator.dimensions = dimensions


@api("curandGenerateSeeds")
def generate_seeds(generator: Generator, *, system: System) -> None:
    generator.prepare(system)


@api("curandGenerateLongLong")
def generate_long(generator: Generator, address: int, count: int) -> None:
    """Only the 64-bit Sobol generators have these."""
    require_or(C.CURAND_STATUS_TYPE_ERROR, not count)


@api("curandGenerate curandGenerateUniform curandGenerateUniformDouble")
def generate_uniform(generator: Generator, address: int, count: int, *, system: System, call: ApiCall) -> None:
    generate(generator, address, count, system=system, call=call)


@api("curandGenerateNormal curandGenerateNormalDouble curandGenerateLogNormal curandGenerateLogNormalDouble")
def generate(generator: Generator, address: int, count: int, *normal: float, system: System, call: ApiCall) -> None:
    multiple = 2 if normal and generator.engine is engines.Xorwow else generator.dimensions
    if count % multiple:
        raise LibraryFailure(C.CURAND_STATUS_LENGTH_NOT_MULTIPLE, f"the count must be a multiple of {multiple}")
    if not count:
        return
    dtype = np.dtype("uint32" if call.name == "curandGenerate" else "float64" if "Double" in call.name else "float32")
    generator.prepare(system)
    numbers = generator.reserve(count, Distribution(dtype, normal, "Log" in call.name))
    output = vector("the output", address, dtype, count, 1).written()
    if generator.stream:
        compute(generator.stream, call, lambda output: np.copyto(output, numbers()), output)
    else:
        with np.errstate(all="ignore"):
            output.host_view()[...] = numbers()


@api("curandGetProperty", before_init=True)
def get_property(which: int, out: Pointer) -> None:
    out[0] = version_part(which, "CURAND")


@api("curandGetVersion", before_init=True)
def version(out: Pointer) -> None:
    out[0] = version_number("CURAND")
