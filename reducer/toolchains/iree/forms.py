"""The two projects that an IREE failure may belong to."""

from __future__ import annotations

import re
from collections.abc import Sequence

from reducer.core.commands import Place
from reducer.core.issue_form import IssueForm
from reducer.stages import IMPORT, INFERENCE, PREPROCESSING

_SECTIONS = {
    "What happened?": "{what}",
    "Steps to reproduce your issue": "{steps}",
    "What component(s) does this issue relate to?": "{component}",
    "Version information": "{versions}",
    "Additional context": "{context}",
}
_FIELD_IDS = {
    "What happened?": "what-happened",
    "Steps to reproduce your issue": "reproducing",
    "Version information": "version",
    "Additional context": "additional-context",
}
_COMPONENTS = {IMPORT: "Frontends", PREPROCESSING: "Frontends", INFERENCE: "Runtime"}
# From torch-mlir's Passes.td files. IREE's own passes over torch IR, such as FuncConversion, are not here.
_TORCH_MLIR_PASSES = frozenset(
    """
    AdjustCallingConventions ConvertCustomQuantOp ConvertTorchConversionToMLProgram ConvertTorchOnnxToTorch
    ConvertTorchToArith ConvertTorchToLinalg ConvertTorchToSCF ConvertTorchToStablehlo ConvertTorchToTMTensor
    ConvertTorchToTensor ConvertTorchToTosa DecomposeComplexOps DropAbstractInterpCalculations
    EraseModuleInitializer FinalizingBackendTypeConversion FuncBackendTypeConversion FuseQuantizedOps
    GlobalizeObjectGraph InlineGlobalSlots LowerToBackendContract MatchQuantizedCustomOps
    MaximizeValueSemantics PrepareForGlobalizeObjectGraph RecomposeComplexOps ReduceOpVariants
    RefinePublicReturn ReifyDtypeCalculations ReifyShapeCalculations RestructureNonConstantAxes
    ScalarizeShapes SimplifyDtypeCalculations SimplifyShapeCalculations UnpackQuantTensor
    VerifyBackendContractNoDecompositions VerifyLinalgOnTensorsBackendContract VerifyStablehloBackendContract
    VerifyTosaBackendContract
    """.split()
)
_TORCH_MLIR_ARGUMENT = re.compile(r"(convert-)?torch-(?!iree-)")  # the same passes, as a pipeline names them
_TORCH_MLIR_OP = re.compile(r"\w+$|(onnx|torch|aten|prims)\.")  # ONNX's own ops have no dialect


class _IreeForm(IssueForm):
    def answers(self, stage: str, backend: str, log: str) -> dict[str, str]:
        return {"component": _COMPONENTS.get(stage, "Compiler")}


IREE = _IreeForm("iree-org/iree", _SECTIONS, "bug_report.yml", _FIELD_IDS)
# It has no form, and its maintainers know IREE's.
TORCH_MLIR = _IreeForm("llvm/torch-mlir", _SECTIONS, names_backend=False)


def form_for(stage: str, place: Place, key_lines: Sequence[str]) -> IssueForm:
    # Whichever pass notices that it is left over.
    if any(re.match(r"onnx\.|failed to legalize operation 'torch\.", line) for line in key_lines):
        return TORCH_MLIR
    is_theirs = (
        stage in (IMPORT, PREPROCESSING)
        or (place.compiler_pass or "").removesuffix("Pass") in _TORCH_MLIR_PASSES
        or all(map(_TORCH_MLIR_ARGUMENT.match, (place.compiler_pass or "").split(", ")))
        or place.phase == IMPORT
        or _TORCH_MLIR_OP.match(place.lowering_of or "")
    )
    return TORCH_MLIR if is_theirs else IREE
