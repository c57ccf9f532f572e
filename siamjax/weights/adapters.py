"""Low-rank adapters (Hu et al., 2022) on a pretrained backbone, which is stored only by reference.

In Flax variables with adapters, a layer has "lora_a" [in, rank] and "lora_b" [rank, out] in place
of its "kernel". The kernel is the pretrained one plus `lora_a @ lora_b`.
"""

import dataclasses
import hashlib
from typing import Any

from flax import traverse_util

from siamjax.errors import InputError
from siamjax.weights.hub import fetch_file
from siamjax.weights.pretrained import WEIGHTS_FILE, read_backbone


@dataclasses.dataclass(frozen=True)
class PinnedBackbone:
    """One version of a pretrained backbone.

    Attributes:
      repository: a Hugging Face name, or a directory with that repository's files.
      revision: the commit hash.
      sha256: the digest of its `model.safetensors`.
    """

    repository: str
    revision: str
    sha256: str

    def read_variables(self) -> dict[str, Any]:
        """Returns `read_backbone`'s variables, after downloading and verifying the file."""
        path = fetch_file(self.repository, WEIGHTS_FILE, self.revision)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest != self.sha256:
            raise InputError(
                f"{path.resolve()} has SHA-256 {digest}; expected {self.sha256}. "
                "Delete the file to download it again."
            )
        return read_backbone(self.repository, self.revision)


DINOV2_BASE = PinnedBackbone(
    "facebook/dinov2-base",
    "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
)


def merge_adapters(variables: Any, pretrained: Any) -> Any:
    """Returns `variables` with each adapter replaced by the kernel that it represents.

    It is differentiable. Only the kernels of adapted layers are read from `pretrained`.
    """
    arrays = traverse_util.flatten_dict(variables, sep="/")
    pretrained_arrays = traverse_util.flatten_dict(pretrained, sep="/")
    for layer in [path.removesuffix("/lora_a") for path in arrays if path.endswith("/lora_a")]:
        update = arrays.pop(f"{layer}/lora_a") @ arrays.pop(f"{layer}/lora_b")
        kernel = pretrained_arrays.get(f"{layer}/kernel")
        if kernel is None or kernel.shape != update.shape:
            raise InputError(
                f"The pretrained backbone does not fit the adapter {layer}; "
                f"expected a kernel of shape {update.shape}."
            )
        arrays[f"{layer}/kernel"] = kernel + update
    return traverse_util.unflatten_dict(arrays, sep="/")
