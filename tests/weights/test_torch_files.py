import importlib.util
import os
import pickle
import struct
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from jax.numpy import bfloat16

from siamjax import InputError
from siamjax.weights.importing.torch_files import read_arrays

SPEC = importlib.util.spec_from_file_location(
    "builder", Path(__file__).with_name("checkpoint_builder.py")
)
builder = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(builder)
encode_call, encode_dict, encode_value = (
    builder.encode_call,
    builder.encode_dict,
    builder.encode_value,
)
encode_tensor, make_zip_file = builder.encode_tensor, builder.make_zip_file
GRID = builder.NUMBERS.reshape(4, 6)


@pytest.fixture
def read_bytes_as_arrays(tmp_path):
    def run(data):
        (tmp_path / "file").write_bytes(data)
        return read_arrays(tmp_path / "file")

    return run


@pytest.mark.parametrize("pack", [make_zip_file, builder.make_legacy_file])
def test_read_arrays_reads_views_of_shared_storage(read_bytes_as_arrays, pack):
    np.testing.assert_equal(
        read_bytes_as_arrays(pack(builder.SNAPSHOT)), {"a": GRID, "b": GRID[1:3, 1:4].T}
    )


@pytest.mark.parametrize(("kind", "dtype"), [("Half", np.float16), ("BFloat16", bfloat16)])
def test_read_arrays_reads_16_bit_floats(read_bytes_as_arrays, kind, dtype):
    values = (builder.NUMBERS - 3.5).astype(dtype)
    pth = make_zip_file(encode_dict(a=encode_tensor((24,), (1,), kind=kind)), values.view("u2"))
    for data in pth, safetensors.numpy.save({"a": values}):
        np.testing.assert_array_equal(read_bytes_as_arrays(data)["a"], builder.NUMBERS - 3.5)


def test_read_arrays_reads_python_2_pickles(read_bytes_as_arrays):
    old = encode_tensor(
        (2,), (1,), 1, view=encode_value(("1", 4, 6)), constructor="_rebuild_tensor"
    )
    root_value = encode_call("collections", "OrderedDict", b"]](U\x01a" + old + b"ea")
    np.testing.assert_equal(
        read_bytes_as_arrays(builder.make_legacy_file(root_value)), {"a": [5, 6]}
    )


@pytest.mark.parametrize("pack", [make_zip_file, builder.make_legacy_file])
def test_read_arrays_rejects_pickled_code(read_bytes_as_arrays, pack, tmp_path):
    with pytest.raises(InputError, match=r"refers to 'os\.mkdir', which is never run"):
        read_bytes_as_arrays(
            pack(encode_dict(a=encode_call("os", "mkdir", encode_value(str(tmp_path / "made")))))
        )
    assert not (tmp_path / "made").exists()


def make_many_views():
    view = encode_tensor((2**18,), (1,), length=2**18) + b"q\xff"
    views = {"a": view} | {f"a{i}": b"h\xff" for i in range(500)}
    return make_zip_file(encode_dict(**views), bytes(2**20))


INVALID_FILES = {
    "damaged or of another kind": [
        lambda: b"",
        lambda: b"version https://git-lfs.github.com/spec/v1\n",
        lambda: pickle.dumps({"a": 1}),
        lambda: builder.make_legacy_file(builder.SNAPSHOT)[:-1],
        lambda: make_zip_file(builder.SNAPSHOT)[:-30],
        lambda: make_zip_file(builder.SNAPSHOT, compression=zipfile.ZIP_BZIP2),
        lambda: make_zip_file(encode_dict(a=encode_tensor((2,), (-1,), 5))),
        lambda: make_zip_file(encode_dict(a=encode_tensor((2,), (1,), length=2**40))),
        lambda: make_zip_file(b"X\xff\xff\xff\xff"),
        lambda: make_zip_file(b"}r\xff\xff\xff\x7f"),
    ],
    "reaching element 24": [
        lambda: make_zip_file(encode_dict(a=encode_tensor((4, 6), (6, 1), 1))),
        lambda: make_zip_file(encode_dict(a=encode_tensor((2,), (24,)))),
    ],
    "once unzipped": [lambda: make_zip_file(builder.SNAPSHOT, bytes(2**23), zipfile.ZIP_DEFLATED)],
    "values; expected": [
        lambda: make_zip_file(encode_dict(a=encode_tensor((2**40, 2**40), (0, 0))))
    ],
    "bytes of tensors": [
        make_many_views,
        lambda: make_zip_file(encode_dict(a=encode_tensor((2**27,), (0,)))),
    ],
    "bytes of header": [lambda: struct.pack("<Q", 2**31) + b"{}"],
    "nested too deeply": [lambda: make_zip_file(b"(" * 10**5)],
    "too long a pickle": [
        lambda: make_zip_file(
            b"ccollections\nOrderedDict\nq\x01]("
            + b"NN\x86" * 10**4
            + b"e\x85q\x02"
            + b"h\x01h\x02R" * 10**4
        )
    ],
    # The keys are a tuple nested 100,000 deep, and one that doubles 200 times.
    "not a tensor": [
        lambda: make_zip_file(b"}N" + b"\x85" * 10**5 + b"Ns"),
        lambda: make_zip_file(b"}N" + b"q\x00h\x00\x86" * 200 + b"Ns"),
    ],
    "contains no dictionary": [lambda: make_zip_file(encode_tensor((2,), (1,)))],
    "big-endian": [lambda: make_zip_file(builder.SNAPSHOT, byteorder=b"big")],
}


@pytest.mark.parametrize(
    ("message", "make_file"), [(k, make_file) for k, v in INVALID_FILES.items() for make_file in v]
)
def test_read_arrays_rejects_invalid_file_quickly(read_bytes_as_arrays, message, make_file):
    data, start_time = make_file(), time.process_time()
    with pytest.raises(InputError, match=message):
        read_bytes_as_arrays(data)
    assert time.process_time() - start_time < 3


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA limits memory only on Linux")
@pytest.mark.parametrize("iteration_count", [1500, pytest.param(100_000, marks=pytest.mark.slow)])
def test_read_arrays_raises_only_input_error_when_fuzzed(tmp_path, iteration_count):
    command = [sys.executable, SPEC.origin, str(iteration_count), str(iteration_count), tmp_path]
    # Each of NumPy's threads would reserve memory under the cap.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, env=env)
    assert result.returncode == 0, result.stderr
    accepted, slowest = map(float, result.stdout.split())
    assert 0.02 * iteration_count < accepted < 0.5 * iteration_count
    assert slowest < 1
