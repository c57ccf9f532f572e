"""Builds files in PyTorch's formats without PyTorch, and fuzzes the reader with mutations of them.

    python tests/weights/checkpoint_builder.py SEED ITERATION_COUNT DIRECTORY

The fuzzer has limits on memory and time, and fails on any outcome but arrays or InputError.
"""

import io
import pickle
import random
import resource
import struct
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from siamjax.errors import InputError
from siamjax.weights.importing.torch_files import read_arrays

NUMBERS = np.arange(24, dtype="<f4")


def encode_value(value):
    """Returns the opcodes of a value, without the pickle's header and end."""
    return pickle.dumps(value, 2)[2:-1]


def encode_call(module, name, *arguments):
    return f"c{module}\n{name}\n(".encode() + b"".join(arguments) + b"tR"


def encode_dict(**items):
    pairs = b"".join(encode_value(key) + value for key, value in items.items())
    return encode_call("collections", "OrderedDict") + b"(" + pairs + b"u"


def encode_tensor(
    shape, strides, offset=0, length=24, kind="Float", view=b"", constructor="_rebuild_tensor_v2"
):
    """Encodes a view of the only storage, "0"."""
    named = (
        encode_value("storage")
        + f"ctorch\n{kind}Storage\n".encode()
        + encode_value("0")
        + encode_value("cuda:0")
    )
    storage = b"(" + named + encode_value(length) + view + b"tQ"
    return encode_call(
        "torch._utils", constructor, storage, *map(encode_value, (offset, shape, strides))
    )


def make_zip_file(root_value, stored=NUMBERS, compression=zipfile.ZIP_STORED, **others):
    buffer = io.BytesIO()
    members = {"data.pkl": b"\x80\x02" + root_value + b".", "data/0": bytes(stored), **others}
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data, compression)
    return buffer.getvalue()


def make_legacy_file(root_value, stored=NUMBERS):
    parts = (
        encode_value(0x1950A86A20F9469CFC6C),
        encode_value(1001),
        encode_value({"little_endian": True}),
        root_value,
    )
    pickles = b"".join(b"\x80\x02" + part + b"." for part in (*parts, encode_value(["0"])))
    return pickles + struct.pack("<q", len(stored)) + bytes(stored)


SNAPSHOT = encode_dict(
    epoch=encode_value(np.float64(3)),
    state_dict=encode_dict(
        **{"module.a": encode_tensor((4, 6), (6, 1)), "module.b": encode_tensor((3, 2), (1, 6), 7)}
    ),
    optimizer=encode_value(
        {"state": {0: {"step": np.ones(2)}}, "groups": [{"betas": (0.9, 0.99)}]}
    ),
)


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        index, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        piece = rng.choice(
            [
                rng.randbytes(1),
                bytes([rng.choice(b"()012KNQRabehjqrstu]}\x81\x85\x86\x8a\x93\x94")]),
                rng.choice([b"\xff\xff\xff\x7f", b"\xff" * 8, bytes(4), b""]),
                data[other : other + rng.randrange(60)],
            ]
        )
        data[index : index + rng.choice([len(piece), len(piece), 0, 1, 9])] = piece
    return bytes(data)


def fuzz(seed, iteration_count, directory):
    rng, path, accepted, slowest = random.Random(seed), Path(directory, "fuzzed"), 0, 0.0
    valid_files = [
        make_legacy_file(SNAPSHOT),
        make_zip_file(SNAPSHOT),
        make_zip_file(SNAPSHOT, compression=zipfile.ZIP_DEFLATED),
        safetensors.numpy.save({"a": NUMBERS.reshape(4, 6), "b": NUMBERS.astype("f2")}),
    ]
    for _ in range(iteration_count):
        # A zip's checksum would stop most damage before it reached the pickle.
        mutate_pickle = rng.random() < 0.4
        path.write_bytes(
            make_zip_file(mutate(SNAPSHOT, rng))
            if mutate_pickle
            else mutate(rng.choice(valid_files), rng)
        )
        start_time = time.process_time()
        try:
            assert all(type(array) is np.ndarray for array in read_arrays(path).values())
            accepted += 1
        except InputError:
            pass
        slowest = max(slowest, time.process_time() - start_time)
    print(accepted, slowest)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
    resource.setrlimit(resource.RLIMIT_CPU, (300, 300))
    fuzz(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
