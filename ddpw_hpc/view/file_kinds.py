"""What a file probably holds, judged by its name."""

from __future__ import annotations

_CODE = (
    *(".py", ".pyi", ".pyx", ".sh", ".bash", ".zsh", ".sbatch", ".slurm", ".pl", ".r", ".jl"),
    *(".js", ".rb", ".lua", ".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh", ".rs"),
)
_SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet", ".libsonnet")
_RESULTS = (
    *(".pt", ".pth", ".ckpt", ".safetensors", ".msgpack", ".distcp", ".onnx", ".bin", ".wandb"),
    *(".log", ".out", ".err", ".db", ".sqlite", ".sqlite3", ".lock"),
)
_DATA = (
    *(".npy", ".npz", ".pkl", ".pickle", ".joblib", ".h5", ".hdf5", ".nc", ".mat", ".mdb"),
    *(".parquet", ".arrow", ".feather", ".tfrecord", ".zip", ".tar", ".gz", ".xz", ".zst"),
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".pdf", ".dcm", ".nii"),
    *(".wav", ".flac", ".mp3", ".mp4", ".avi", ".mkv", ".sif", ".sqsh"),
    *(".so", ".pyd", ".dylib", ".o", ".a", ".pyc"),  # A library finds others by its own place.
)


def is_code(name: str) -> bool:
    return name.lower().endswith(_CODE)


def is_settings(name: str) -> bool:
    """Whether a file is in a format that people write, and programs seldom do. JSON is not."""
    return name.lower().endswith(_SETTINGS)


def is_source(name: str) -> bool:
    """Whether a file is code, or may be configuration."""
    return name.lower().endswith((*_CODE, *_SETTINGS, ".json"))


def is_result(name: str) -> bool:
    """Whether a file looks like something that a training run writes."""
    return name.lower().endswith(_RESULTS) or ".tfevents." in name


def is_data(name: str) -> bool:
    """Whether a file is a result, or in a format that nobody edits by hand."""
    return is_result(name) or name.lower().endswith(_DATA)
