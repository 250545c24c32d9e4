"""Loading of ONNX Runtime, and selection of the device and precision."""

import json
import shutil

import onnxruntime
import pytest

from tests.e2e.support.program import run_analyze, run_lamella


@pytest.mark.parametrize("library", ["/absent/libonnxruntime.so", "libm.so.6"])
def test_missing_runtime_library_is_reported(slide_root, tmp_path, library):
    serve = ["serve", "--slides", slide_root, "--data", tmp_path, "--listen", "127.0.0.1:0"]
    for command in [["analyze", slide_root / "field.tif", "--out", tmp_path], serve]:
        result = run_lamella(*command, env={"LAMELLA_ONNXRUNTIME": library}, expect_success=False)
        assert "ONNX Runtime cannot be loaded" in result.stderr and "scripts/setup" in result.stderr


@pytest.mark.skipif(shutil.which("nvidia-smi"), reason="this machine may have a GPU")
def test_without_gpu_cuda_fails_and_auto_logs_the_cause(slide_root, tmp_path):
    command = ["analyze", slide_root / "field.tif", "--out", tmp_path, "--device"]
    result = run_lamella(*command, "cuda", expect_success=False)
    assert "error: CUDA cannot be used (" in result.stderr
    assert "using the CPU, because CUDA cannot be used: " in run_lamella(*command, "auto").stderr
    assert json.loads((tmp_path / "field.tif/summary.json").read_text())["device"] == "cpu"


def test_fp16_and_int8_models_agree(slide_root, tmp_path, model_directory):
    for card in model_directory.glob("*.toml"):
        card.write_text(card.read_text().replace(".int8.onnx", ".fp16.onnx"))
    int8, _ = run_analyze(slide_root / "field.tif", tmp_path)
    fp16, _ = run_analyze(slide_root / "field.tif", tmp_path, "--models", model_directory)
    assert fp16["models"]["detector"]["sha256"] != int8["models"]["detector"]["sha256"]
    assert fp16["cells"]["count"] == pytest.approx(int8["cells"]["count"], rel=0.05)


def test_version_lists_native_libraries():
    version = run_lamella("--version").stdout
    assert "OpenSlide 4.0.1" in version and f"ONNX Runtime {onnxruntime.__version__}" in version
