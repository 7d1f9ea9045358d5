"""A parsed filter with its options and device. Arrays, frames and batch workers all run through one."""

from typing import Any

import numpy as np

from ..ir.dtypes import SAMPLE_TYPE_BY_DTYPE, AlphaMode, ArraySpec
from ..ir.graph import Steps, chain_graphs
from ..ir.options import Options
from ..ir.typed_graph import TypedGraph, infer_types
from ..runtime.discovery import find_device


class Pipeline:
    """Thread-safe and picklable."""

    def __init__(self, steps: Steps, options: Options, device_request: object) -> None:
        self.steps, self.options = steps, options
        self.device = find_device(device_request)
        self._device_request = device_request
        self._graphs: dict[tuple[np.dtype[Any], int, AlphaMode | None], TypedGraph] = {}

    def __reduce__(self) -> tuple[type["Pipeline"], tuple[Steps, Options, object]]:
        # A device belongs to one process, so each process resolves the request again.
        return Pipeline, (self.steps, self.options, self._device_request)

    def get_graph(self, dtype: np.dtype[Any], channel_count: int, alpha: AlphaMode | None) -> TypedGraph:
        key = dtype, channel_count, alpha
        if key not in self._graphs:
            is_weighted = self.options.alpha != "independent"
            spec = ArraySpec(SAMPLE_TYPE_BY_DTYPE[dtype], channel_count, alpha if is_weighted else None)
            self._graphs[key] = infer_types(chain_graphs(self.steps), self.options, (spec,))
        return self._graphs[key]
