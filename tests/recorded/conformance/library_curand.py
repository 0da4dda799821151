"""cuRAND's host interface: its statuses, and its numbers over several calls of one generator."""

import itertools
import zlib

import numpy as np
from library_probe import A, K, answer, call, get, line, main, sketch, status, under_capture

KINDS = "PSEUDO_DEFAULT", "PSEUDO_XORWOW", "PSEUDO_PHILOX4_32_10", "QUASI_DEFAULT"
TYPES = {"": "i32", "Uniform": "f32", "UniformDouble": "f64"}
TYPES |= {"Normal": "f32", "NormalDouble": "f64", "LogNormal": "f32", "LogNormalDouble": "f64"}


def new(kind, place=""):
    return answer(f"curandCreateGenerator{place}", K[f"CURAND_RNG_{kind}"])


def generate(generator, name, count, address=A):
    return status(f"curandGenerate{name}", generator, address, count, *(0.25, 0.5) * ("Normal" in name))


def drawn(label, generator, name, count):
    """Integers and uniform numbers must have every bit."""
    if refused := generate(generator, name, count):
        return line(label, refused)
    values = get(A, count, TYPES[name])
    return line(label, *sketch(values) if "Normal" in name else ("bits", zlib.crc32(values.tobytes())))


def numbers():
    for kind in KINDS:
        for name in TYPES:
            for seed, offset in (0, 0), (0x123456789ABCDEF, 5), (7, 2**31 + 70001):
                generator = new(kind)
                status("curandSetPseudoRandomGeneratorSeed", generator, seed)
                status("curandSetQuasiRandomGeneratorDimensions", generator, 1 + offset % 3 // 2)
                call("curandSetGeneratorOffset", generator, offset)
                for count in 10, 300000, 6:
                    drawn(f"curand.{kind}.{name}.{offset}.{count}", generator, name, count)
        generator, random = new(kind), np.random.RandomState(0)
        for step in range(30):
            name = list(TYPES)[random.randint(len(TYPES))]
            count = random.randint(1, random.choice([9, 9000, 90000])) * (1 + ("Normal" in name))
            if step in (20, 25):
                status("curandSetPseudoRandomGeneratorSeed" if step == 20 else "curandSetGeneratorOffset", generator, 3)
            drawn(f"curand.{kind}.mixed.{step}.{name}.{count}", generator, name, count)
        for ordering in "BEST", "DEFAULT", "LEGACY":
            generator = new(kind)
            status("curandSetGeneratorOrdering", generator, K[f"CURAND_ORDERING_PSEUDO_{ordering}"])
            drawn(f"curand.{kind}.{ordering}", generator, "", 300000)


def arguments():
    line("curand.create", *(status("curandCreateGenerator", np.zeros(1, np.int64), kind) for kind in (-1, 0, 99, 102)))
    line("curand.null", status("curandDestroyGenerator", 0), generate(0, "", 2), status("curandSetStream", 0, 0))
    line("curand.property", *(status("curandGetProperty", which, np.zeros(1, np.int32)) for which in (-1, 0, 2, 3)))
    for kind in KINDS:
        line(f"curand.{kind}.seed", status("curandSetPseudoRandomGeneratorSeed", new(kind), 1))
        line(f"curand.{kind}.seeds", status("curandGenerateSeeds", new(kind)))
        orderings = 0, 100, 101, 103, 105, 201
        line(f"curand.{kind}.ordering", *(status("curandSetGeneratorOrdering", new(kind), each) for each in orderings))
        found = (status("curandSetQuasiRandomGeneratorDimensions", new(kind), each) for each in (0, 1, 20000, 20001))
        line(f"curand.{kind}.dimensions", *found)
        for name in (*TYPES, "LongLong"):
            status("curandSetQuasiRandomGeneratorDimensions", generator := new(kind), 3)
            line(f"curand.{kind}.{name}.counts", *(generate(generator, name, count) for count in (0, 1, 2, 3, 6)))


def captures():
    """A failure is remembered by cuRAND's own runtime, so the calls that succeed come first."""
    for is_used, kind in itertools.product((True, False), KINDS):
        generator = new(kind)
        if is_used:
            generate(generator, "Uniform", 6)

        def captured(stream, generator=generator):
            call("curandSetStream", generator, stream)
            return generate(generator, "Uniform", 6)

        line(f"curand.{kind}.{'later' if is_used else 'first'}_captured", *under_capture(captured))


if __name__ == "__main__":
    main(numbers, arguments, captures)
