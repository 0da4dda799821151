"""Compile the native code that all forwarding libraries share.

Nearly all of the code is native functions in `dispatch`, `detection` and `binding`. The LLVM text here has only what
those can't say: passing on another function's arguments, reserving stack memory, and reading the return address.
"""

from warplens.dropin.loading import binding, detection, dispatch
from warplens.dropin.loading.state import LOADER_SYMBOLS, SAVED_ARGUMENTS, ActiveCall, CLibrary, SavedException, Stub
from warplens.native import jit, writer
from warplens.native.decorators import symbol
from warplens.native.host import Host
from warplens.native.linking import write_module
from warplens.native.processors import Processor
from warplens.native.records import offset_of, size_of

ARGUMENT_WORDS = 32
"""How many words of arguments the dispatcher passes on. No function that warplens serves has more."""
FLOAT_REGISTERS = 2
"""How many registers of floating-point arguments it passes on."""
_WORDS = [f"i64 %a{number}" for number in range(ARGUMENT_WORDS)]
_FLOATS = [f"double %f{number}" for number in range(FLOAT_REGISTERS)]
_ARGUMENTS = ", ".join(_WORDS + _FLOATS)
_LATER_ARGUMENTS = ", ".join(_WORDS[1:] + _FLOATS)
_SAVE_ARGUMENTS = "".join(
    f"  %place{number} = getelementptr i8, ptr %call_memory, i64 {offset_of(ActiveCall, 'arguments') + 8 * number}\n"
    f"  store i64 %a{number}, ptr %place{number}\n"
    for number in range(SAVED_ARGUMENTS)
)
_STATE = f"i64 ptrtoint (ptr getelementptr (i8, ptr @data, i64 {dispatch.STATE_AT}) to i64)"

_ENTRY_POINTS = f"""
@data = external hidden global i8
declare ptr @llvm.returnaddress(i32)

; Every exported function is a copy of this one. It leaves its caller's arguments where they are.
define hidden i64 @stub(ptr nest %unused, ...) nounwind "thunk" align 8 {{
  %distance = load volatile i64, ptr getelementptr (i8, ptr @stub, i64 {offset_of(Stub, "dispatcher_distance")})
  %dispatcher = getelementptr i8, ptr @stub, i64 %distance
  %result = musttail call i64 (ptr, ...) %dispatcher(ptr nest @stub, ...)
  ret i64 %result
}}

; This has an unwind table so that a backtrace taken in Python reaches the program's frames.
define hidden i64 @dispatcher(ptr nest %stub, {_ARGUMENTS}) nounwind uwtable {{
  %call_memory = alloca [{size_of(ActiveCall)} x i8], align 16
  %scratch_memory = alloca [{size_of(SavedException)} x i8], align 16
  %call = ptrtoint ptr %call_memory to i64
  %scratch = ptrtoint ptr %scratch_memory to i64
  %stub_address = ptrtoint ptr %stub to i64
{_SAVE_ARGUMENTS}
  %function = call i64 @"{symbol(dispatch.enter)}"({_STATE}, i64 %stub_address, i64 %call, i64 %scratch,
                                                   i64 ptrtoint (ptr @starter to i64))
  %is_answered = icmp eq i64 %function, 0
  br i1 %is_answered, label %answered, label %serve
answered:
  %answer_field = getelementptr i8, ptr %call_memory, i64 {offset_of(ActiveCall, "result")}
  %answer = load i64, ptr %answer_field
  ret i64 %answer
serve:
  %target = inttoptr i64 %function to ptr
  %result = call i64 %target({_ARGUMENTS})
  call i64 @"{symbol(dispatch.leave)}"({_STATE}, i64 %call)
  ret i64 %result
}}

; The address of a structure to return becomes the first argument. On AArch64 it comes in a register of its own.
define hidden void @structure_dispatcher(ptr nest %stub, ptr sret(i8) %result, {_LATER_ARGUMENTS}) nounwind uwtable {{
  %a0 = ptrtoint ptr %result to i64
  call i64 @dispatcher(ptr nest %stub, {_ARGUMENTS})
  ret void
}}

define internal void @starter() nounwind {{
  call i64 @"{symbol(dispatch.find_python)}"({_STATE})
  ret void
}}

define hidden i64 @state_address() nounwind {{
  ret {_STATE}
}}

define hidden void @redirect(i64 %jumps, i64 %count) nounwind {{
  call i64 @"{symbol(binding.redirect)}"({_STATE}, i64 %jumps, i64 %count)
  ret void
}}

; The first stub follows this code.
@end_of_code = external hidden global i8
define hidden void @load_hook() nounwind {{
  %buffer_memory = alloca [{detection.BUFFER_BYTES} x i8], align 16
  %buffer = ptrtoint ptr %buffer_memory to i64
  %return_address = call ptr @llvm.returnaddress(i32 0)
  %caller = ptrtoint ptr %return_address to i64
  call i64 @"{symbol(detection.inspect_file)}"({_STATE}, i64 %caller, i64 %buffer,
                                               i64 ptrtoint (ptr @end_of_code to i64))
  ret void
}}
"""


def _loader_function(name: str) -> str:
    """The loader takes the scope of a search from its return address, which the tail call keeps for the program."""
    return f"""
define hidden i64 @{LOADER_SYMBOLS[name]}(i64 %first, i64 %second) nounwind uwtable {{
  %function = load i64, ptr getelementptr (i8, ptr @data, i64 {offset_of(CLibrary, name)})
  %is_own = call i64 @"{symbol(dispatch.is_own_thread_in_python)}"({_STATE})
  %is_plain = icmp eq i64 %is_own, 0
  br i1 %is_plain, label %plain, label %unlocked
unlocked:
  %own_result = call i64 @"{symbol(dispatch.call_unlocked)}"({_STATE}, i64 %function, i64 %first, i64 %second)
  ret i64 %own_result
plain:
  %target = inttoptr i64 %function to ptr
  %result = musttail call i64 %target(i64 %first, i64 %second)
  ret i64 %result
}}
"""


def build(processor: Processor) -> bytes:
    """Return the object file."""
    target = Host.baseline(processor.name)
    modules = (write_module(module.__name__) for module in (dispatch, detection, binding))
    functions = {each.name: each for module in modules for each in module}
    for function in functions.values():
        function.is_private = True
    text, _ = writer.module(list(functions.values()))
    return jit.object_code(text + _ENTRY_POINTS + "".join(map(_loader_function, LOADER_SYMBOLS)), target)
