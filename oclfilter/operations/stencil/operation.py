"""The base class of a generic stencil operation. kernels/stencil/generic.cl describes its OpenCL side."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ...ir.halo import Halo
from ...ir.operation import Operation
from ...ir.options import Options, OutputScaling

if TYPE_CHECKING:
    from ...ir.dtypes import ArraySpec, NDArray
    from ...ir.kernel import ImageKernel
    from ...ir.target import Target
    from .plan import StencilPlan
    from .reference import StencilInput


class StencilOperation(Operation["StencilPlan"]):
    """A subclass supplies a pixel function in OpenCL C, and `compute_values` as its NumPy reference.

    Both compute straight colors in floating point. Borders, tiling, alpha and the output conversion are
    handled here. All inputs must have the same `ArraySpec`, and the output keeps the first input's alpha.
    """

    name: ClassVar[str]  # printed by `show` and -v
    source_file: ClassVar[str]  # under kernels/
    pixel_function: ClassVar[str]
    has_unit_dc_gain: ClassVar[bool] = False  # whether a constant image is unchanged
    is_exact_on_integers: ClassVar[bool] = False  # whether integer inputs give exact integer values

    @abstractmethod
    def compute_values(self, spec: "ArraySpec", *inputs: "StencilInput") -> "NDArray":
        """Returns the output colors in float64, of shape (height, width, colors)."""

    def get_parameters(self, spec: "ArraySpec") -> Sequence[float]:
        """Returns the pixel function's `parameters`. They are run-time values, which need no rebuild."""
        return ()

    def infer_value_spec(self, spec: "ArraySpec") -> "ArraySpec":
        """Returns the channels and the units of the values, for inputs of `spec`."""
        return spec

    @property
    def halo(self) -> Halo:
        return Halo()

    def estimate_cost(self) -> int:
        height, width = self.halo.window_shape
        return height * width

    def is_exact(self, spec: "ArraySpec") -> bool:
        has_integer_colors = not spec.sample_type.ctype.is_float and spec.alpha != "premultiplied"
        return self.is_exact_on_integers and has_integer_colors

    def create_plan(
        self, inputs: "tuple[ArraySpec, ...]", scaling: OutputScaling, options: Options
    ) -> "StencilPlan":
        from .plan import StencilPlan

        (spec,) = set(inputs)
        value_spec, divisor = self.infer_value_spec(spec), self.get_divisor(scaling.scale)
        plan = StencilPlan.create(
            inputs,
            value_spec,
            self.halo,
            scaling,
            divisor,
            options,
            name=self.name,
            source_file=self.source_file,
            pixel_function=self.pixel_function,
            parameters=tuple(self.get_parameters(spec)),
            value_type=value_spec.sample_type,
            has_exact_values=self.is_exact(spec),
            preserves_constants=self.has_unit_dc_gain,
            cost_per_sample=self.estimate_cost(),
        )
        return plan.with_float_arithmetic()

    def compute_reference(self, plan: "StencilPlan", *padded_inputs: "NDArray") -> "NDArray":
        from .reference import StencilInput, convert_values

        inputs = [StencilInput(plan, padded) for padded in padded_inputs]
        return convert_values(plan, self.compute_values(plan.inputs[0], *inputs), inputs[0])

    def select_variant(self, plan: "StencilPlan", target: "Target") -> "ImageKernel[StencilPlan]":
        from .variants import CpuStencil, GpuStencil

        return (CpuStencil if target.kernel_family == "cpu" else GpuStencil)(plan, target)

    def describe(self, plan: "StencilPlan", variant: "ImageKernel[Any]") -> dict[str, Any]:
        return {"operation": {"kind": self.name, **vars(self)}, "passes": []}
