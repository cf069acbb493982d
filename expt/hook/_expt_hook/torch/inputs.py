"""Reads from a module's arguments how many samples they hold, and which."""

from __future__ import annotations

import sys
import zlib
from typing import Any

from ..core import batches

_VALUES_MARKED = 4096


class Batch:
    """Where the calls of one source have their samples, as far as its first call shows."""

    def __init__(self, arguments: Any) -> None:
        tensors = _tensors(arguments)
        self._first_shape = tuple(tensors[0].shape) if tensors else ()
        self._is_time_first: bool | None = None
        self._is_graph = any(
            len(x.shape) == 2 and x.shape[0] == 2 != self._first_shape[0]
            for x in tensors[1:]
            if not x.is_floating_point()
        )
        """Whether they come with a list of edges, so that the rows are nodes."""

    def note_layer(self, layer: Any, args: Any) -> None:
        """The first recurrent or attention layer says which dimension is time."""
        inner = vars(layer).get("_modules", {}).get("self_attn", layer)
        batch_first = vars(inner).get("batch_first")
        shape = tuple(getattr(args[0], "shape", ())) if args else ()
        if self._is_time_first is None and batch_first is not None and len(shape) == 3:
            self._is_time_first = not batch_first and shape[:2] == self._first_shape[:2]

    def size(self, arguments: tuple[Any, ...]) -> int | None:
        first = arguments[0] if arguments else None
        if hasattr(type(first), "num_graphs"):  # PyTorch Geometric's batch
            return int(first.num_graphs)  # type: ignore[union-attr]
        if self._is_time_first:
            return next((int(x.shape[1]) for x in _tensors(arguments) if x.ndim > 1), None)
        return None if self._is_graph else batches.first_size(arguments)


def mark(torch: Any, module: Any, arguments: Any) -> str | None:
    """Returns the same text in the ranks that share a model and one batch, as under tensor
    parallelism. None if the model is data parallel, or its input shows nothing."""
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized()):
        return None
    meshes = [x.device_mesh.ndim for x in module.parameters() if hasattr(x, "device_mesh")]
    if _is_data_parallel(torch, module) and max(meshes, default=1) == 1:
        return None
    tensors = [x.to_local() if hasattr(x, "to_local") else x for x in _tensors(arguments)]
    if not tensors or tensors[0].layout != torch.strided:
        return None
    values = tensors[0].detach().flatten()
    sample = values[:: len(values) // _VALUES_MARKED + 1].tolist()
    is_telling = meshes or len(set(sample)) > 1
    return f"{zlib.crc32(repr(sample).encode()):x}" if is_telling else None


def _is_data_parallel(torch: Any, module: Any) -> bool:
    sharded = vars(sys.modules.get("torch.distributed.fsdp", sys))
    names = ("FullyShardedDataParallel", "FSDPModule")
    kinds = (
        torch.nn.parallel.DistributedDataParallel,
        *(sharded[x] for x in names if x in sharded),
    )
    return any(isinstance(part, kinds) for part in module.modules())


def _tensors(arguments: Any) -> list[Any]:
    return [x for x in batches.leaves(arguments) if hasattr(x, "is_floating_point") and x.ndim]
