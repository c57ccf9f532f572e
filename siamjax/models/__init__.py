"""Complete networks, each with `embed(template, target_size)` and `match(embedding, search)`."""

from siamjax.models.levels import MultiLevel, SiamMask
from siamjax.models.networks import Network, Siamese, SiamViT

__all__ = ["MultiLevel", "Network", "SiamMask", "SiamViT", "Siamese"]
