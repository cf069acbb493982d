"""What the hook in a program reports. Times are `time.monotonic()`, which all processes share."""

import msgspec


class _Event(msgspec.Struct, frozen=True, array_like=True, tag=str.lower):
    pass


class Hello(_Event, frozen=True):
    """A connection's first event."""

    token: str
    python: str


class Starting(_Event, frozen=True):
    """The process is importing a framework or making its first call, so a loop may follow."""


class Serving(_Event, frozen=True):
    """The process only serves a loop, as a data loader's worker does, and will run none."""


class Libraries(msgspec.Struct, frozen=True):
    versions: dict[str, str] = {}
    framework: str | None = None
    """Of the calls that are likeliest to be the loop's. The other fields are about this one."""
    onednn: bool | None = None
    intra_op: int | None = None
    """The pool's size. TensorFlow tells it only if the program set it itself."""
    inter_op: int | None = None


class Runtime(_Event, frozen=True):
    libraries: Libraries


class Files(_Event, frozen=True):
    """The program's own source files."""

    paths: list[str]


class Source(_Event, frozen=True):
    """One place in the program that calls one function, optimizer or Keras method."""

    number: int
    thread: int
    kind: str
    """fit, evaluate, predict, function, optimizer, or forward: a model called under a tape."""
    name: str
    file: str
    line: int
    trains: bool
    dtype: str | None
    """Of its matrix products and convolutions. None if it has none."""
    xla: bool


class Stages(msgspec.Struct, frozen=True):
    """What is known of an input pipeline. Sizes are in batches."""

    length: int | None = None
    epoch_length: int | None = None
    """The length, unless Keras was given `steps_per_epoch`."""
    batched: bool = False
    autotuned: bool = False
    prefetched: int = 0
    shuffled: int = 0
    """What shuffle buffers read or compute anew at the start of each epoch."""
    fills_cache: bool = False
    cache_length: int | None = None
    """After how many batches the caches are full."""


class Pipeline(_Event, frozen=True):
    """A new iterator. Later ones have higher numbers."""

    number: int
    stages: Stages


class Call(_Event, frozen=True):
    """One outermost call, or one step of a Keras method."""

    source: int
    start: float
    end: float
    given: int | None = None
    """The samples in its arguments, or that it fetched inside its graph."""
    fetched: int | None = None
    """The samples that Python took from iterators since the previous call."""
    steps: int = 1
    waited: float = 0.0
    """The seconds that those fetches took."""
    traced: bool = False
    synced: bool = True
    """Whether the device had finished its work at `end`."""
    pipeline: int | None = None


class Span(_Event, frozen=True):
    """Time around a source's calls that is also its own, such as the whole of an `evaluate`."""

    source: int
    start: float
    end: float


class Epoch(_Event, frozen=True):
    thread: int


class Saving(_Event, frozen=True):
    thread: int


class Saved(_Event, frozen=True):
    thread: int
    start: float
    end: float


class Tracing(_Event, frozen=True):
    """The profiler has started, at a step boundary of this thread."""

    thread: int
    start: float


class Traced(_Event, frozen=True):
    """The profiler's trace has been written, or never will be."""

    end: float
    samples: list[tuple[float, str, bool]]
    growth: float
    error: str | None


class Parked(_Event, frozen=True):
    pass


class Error(_Event, frozen=True):
    message: str


Event = (
    Hello
    | Starting
    | Serving
    | Runtime
    | Files
    | Source
    | Pipeline
    | Call
    | Span
    | Epoch
    | Saving
    | Saved
    | Tracing
    | Traced
    | Parked
    | Error
)

decode_line = msgspec.json.Decoder(list[Event]).decode
