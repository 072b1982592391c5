"""Inference runtimes, which run a PyTorch model's ONNX export with its weights dense."""

import importlib.util
import logging
import tempfile
from pathlib import Path

import torch

from case import Call

from . import has


def export(model: torch.nn.Module, x: torch.Tensor, path: Path) -> None:
    """The exporter that is built on torch.export needs onnxscript, and the older one does not."""
    dynamo = importlib.util.find_spec("onnxscript") is not None
    torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=dynamo, verbose=False)


def quantize(path: Path) -> Path:
    from onnxruntime.quantization import quantize_dynamic

    logging.getLogger().setLevel(logging.ERROR)
    quantized = path.with_stem("int8")
    settings = {"per_channel": True, "reduce_range": True}
    quantize_dynamic(path, quantized, op_types_to_quantize=["MatMul", "Gemm"], **settings)
    return quantized


def onnx_runtime(path: Path, x: torch.Tensor) -> Call:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(3)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session, feed = onnxruntime.InferenceSession(path, settings), {"x": x.numpy()}
    return lambda: session.run(None, feed)[0]


def open_vino(path: Path, x: torch.Tensor) -> Call:
    """Unless told otherwise it computes in bf16 where it can, and uses one thread of each core."""
    import openvino

    core = openvino.Core()
    core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_HYPER_THREADING": True})
    compiled = core.compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": torch.get_num_threads()})
    return lambda: compiled(x.numpy())[0]


def inference(model: torch.nn.Module, x: torch.Tensor, int8: bool) -> dict[str, Call]:
    runtimes = {"ONNX Runtime": (onnx_runtime, "onnxruntime"), "OpenVINO": (open_vino, "openvino")}
    if int8:
        runtimes = {"ONNX Runtime int8": (lambda p, x: onnx_runtime(quantize(p), x), "onnxruntime")}
    found = {name: load for name, (load, module) in runtimes.items() if has(name, module, "onnx")}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        if found:
            export(model, x, path)
        return {name: load(path, x) for name, load in found.items()}
