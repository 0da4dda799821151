"""Classify CUDA's functions by what a call does, for calls that are not served in the ordinary way."""

import re

_SUBMITS_WORK = re.compile(
    r"(__)?cu(da)?(Launch|GraphLaunch|Memcpy|Memset|Stream(WriteValue|BatchMemOp|AddCallback))"
    r"|cublas(?!Create|Destroy|Lt|Xt|Logger|[GS]et(?!Vector|Matrix))|cublasLtMatmul$|cufft(Xt)?Exec"
    r"|(cusolver[DS]|cusparse)(?!.*(Create(?!Identity)|Destroy|[GS]et[A-Z]|Get$|Descr|[bB]ufferSize|Logger))|curandGenerate"
    r"|p?nccl(All|Reduce|Broadcast|Bcast|Gather|Scatter|Send|Recv)"
)
_ALLOCATES = re.compile(r"cuda(Malloc|HostAlloc)|cuMem(Host)?Alloc")
_CLEANS_UP = re.compile(
    r"Free|Destroy|Release|Unload|Unregister|Unmap|CloseMemHandle|EndCapture"
    r"|^cu(da)?(Event(Create|Record)|Stream(WaitEvent|IsCapturing|GetCaptureInfo)|[GS]etDevice$|GetLastError|Ctx\w+Current)"
)
_ORDERS_RELEASE = re.compile(r"FreeAsync|EventRecord|StreamWaitEvent")
_KEEPS_REPEATS = re.compile(
    r"(__)?cu(da)?(LaunchKernel(ExC?)?|(Get|PeekAt)LastError|(Device|Ctx|Stream|Event)Synchronize|(Stream|Event)Query"
    r"|EventRecord(WithFlags)?|StreamIsCapturing|(Ctx)?GetDevice|CtxGetCurrent|Mem(cpy|set)\w*|Malloc|MemAlloc|(Mem)?Free)"
    r"(_v2)?(_pt..)?"
)


def keeps_repeats(symbol: str) -> bool:
    """Whether a call is known to change nothing that an earlier launch was validated or prepared with."""
    return bool(_KEEPS_REPEATS.fullmatch(symbol))


def submits_work(symbol: str) -> bool:
    """Whether the function puts a kernel, a copy, a fill or a library's computation into a stream."""
    return bool(_SUBMITS_WORK.match(symbol))


def allocates(symbol: str) -> bool:
    return bool(_ALLOCATES.match(symbol))


def orders_release(symbol: str) -> bool:
    """Whether the function is one of those through which a destructor frees memory in stream order."""
    return bool(_ORDERS_RELEASE.search(symbol))


def cleans_up(symbol: str) -> bool:
    """Whether destructors call the function: it releases something, or orders a release after earlier work."""
    return bool(_CLEANS_UP.search(symbol))
