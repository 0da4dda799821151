"""Compile the agent for each processor. `python -m warplens.capturing.agent.build` rewrites the committed objects."""

from warplens.capturing.agent import library, source
from warplens.native import jit, linking, writer
from warplens.native.decorators import symbol
from warplens.native.host import Host
from warplens.native.processors import PROCESSORS
from warplens.native.records import size_of

# The two functions that C calls. Each finds the library's data, makes the scratch space and calls the agent's logic.
_ENTRY_POINTS = f"""
@data = external hidden global i8

define i32 @{library.INITIALIZE}() nounwind {{
  %scratch = alloca [{size_of(source.Scratch)} x i8], align 16
  %scratch.address = ptrtoint ptr %scratch to i64
  %agent = ptrtoint ptr @data to i64
  call i64 @"{symbol(source.on_load)}"(i64 %agent, i64 %scratch.address)
  ret i32 1
}}

define void @{library.CALLBACK}(ptr %unused, i32 %domain, i32 %id, i64 %data) nounwind {{
  %scratch = alloca [{size_of(source.Scratch)} x i8], align 16
  %scratch.address = ptrtoint ptr %scratch to i64
  %agent = ptrtoint ptr @data to i64
  %domain.wide = zext i32 %domain to i64
  %id.wide = zext i32 %id to i64
  call i64 @"{symbol(source.on_callback)}"(i64 %agent, i64 %scratch.address, i64 %domain.wide, i64 %id.wide, i64 %data)
  ret void
}}
"""


def object_code(processor: str) -> bytes:
    """Compile the agent for the baseline of a processor, named as `platform.machine` names it."""
    functions = linking.write_module(source.__name__)
    for function in functions:
        function.is_private = True
    return jit.object_code(_ENTRY_POINTS + writer.module(functions)[0], Host.baseline(processor), optimize=True)


if __name__ == "__main__":
    for name in PROCESSORS:
        library.object_path(name).write_bytes(object_code(name))
