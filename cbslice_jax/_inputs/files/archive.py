"""Reads named arrays from .npz and .safetensors files, and one array from an .npy file."""

import contextlib
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import ml_dtypes  # Importing it also teaches NumPy bfloat16.
import numpy as np
lazy from safetensors import SafetensorError, safe_open

from cbslice_jax._inputs.values import UNNAMED_FP8

MAX_UNPACKED_BYTES = 8 * 2**30
FP8_TYPES = {
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


def check_unpacked_size(source: Path | str, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{source} holds {size / 2**30:,.1f} GiB unpacked, past the limit of "
            f"{MAX_UNPACKED_BYTES // 2**30} GiB. Give images as paths, or call audit from Python."
        )


@contextlib.contextmanager
def _open_npz(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive, {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not an .npz archive ({error}). Write it with numpy.savez."
        ) from error


def npz_keys(path: Path) -> list[str]:
    with _open_npz(path) as (_, entries):
        return list(entries)


def read_npz(path: Path, keys: Collection[str]) -> dict[str, np.ndarray]:
    """The arrays among `keys` that the file holds. Any others are not opened."""
    with _open_npz(path) as (archive, entries):
        check_unpacked_size(path, sum(entry.file_size for entry in entries.values()))
        return {
            key: _read_array(archive.open(entries[key]), f"{entries[key].filename} in {path}")
            for key in keys
            if key in entries
        }


def npz_matrices(path: Path, keys: Collection[str]) -> list[str]:
    """Those of `keys` whose headers declare a matrix of floats."""
    with _open_npz(path) as (archive, entries):
        headers = {key: archive.open(entries[key]).read(256) for key in keys}
    return [key for key in keys if re.search(rb"'descr': '.f\d.*'shape': \(\d+, \d+\)", headers[key])]


def read_npy(path: Path) -> np.ndarray:
    check_unpacked_size(path, path.stat().st_size)
    return _read_array(path.open("rb"), str(path))


def _read_array(stream: IO[bytes], source: str) -> np.ndarray:
    try:
        with stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        if "allow_pickle" in str(error):
            raise ValueError(
                f"{source} holds Python objects, which are never unpickled. "
                "Save it as numbers or text, for example with array.astype(str)."
            ) from error
        if re.search(r"descr.*'[<|]f1'", str(error)):
            raise ValueError(f"{source} {UNNAMED_FP8}") from error
        raise ValueError(f"{source} is truncated or damaged: {error}") from error


@contextlib.contextmanager
def _open_safetensors(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a .safetensors file ({error}).") from error


def tensor_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    with _open_safetensors(path) as file:
        return {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118


def read_safetensors(path: Path, keys: Collection[str]) -> dict[str, np.ndarray]:
    """Only these tensors are read, however large the model."""
    with _open_safetensors(path) as file:
        return {
            key: _read_fp8(path, key)
            if file.get_slice(key).get_dtype() in FP8_TYPES
            else file.get_tensor(key)
            for key in keys
        }


def _read_fp8(path: Path, key: str) -> np.ndarray:
    """The library checks the file, but cannot hand 8-bit floats to NumPy."""
    with path.open("rb") as stream:
        header_size = int.from_bytes(stream.read(8), "little")
        entry = json.loads(stream.read(header_size))[key]
        start, end = entry["data_offsets"]
        stream.seek(8 + header_size + start)
        numbers = np.frombuffer(stream.read(end - start), FP8_TYPES[entry["dtype"]])
    return numbers.astype(np.float32).reshape(entry["shape"])
