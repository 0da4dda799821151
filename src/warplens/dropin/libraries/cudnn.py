"""cuDNN's handles, without which XLA compiles nothing. Every function that would use cuDNN's kernels is refused."""

from warplens.dropin.libraries.stream_handles import StreamHandle


class DnnHandle(StreamHandle):
    pass


DnnHandle.define_functions("cudnn", "Create Destroy SetStream GetStream")
