"""The `Network` base class, and the two architectures: a separate matcher, or joint attention."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from siamjax.geometry.grids import compute_coverage
from siamjax.nn import Prediction, ViT
from siamjax.registry import register


class Network(nn.Module):
    """Base class of the networks that trackers and learners use. Images are RGB in 0..255."""

    @property
    def stride(self) -> int:
        """Crop pixels between the cells of a prediction."""
        return self.head.stride

    def embed(self, template: jax.Array, target_size: jax.Array, train: bool = False) -> Any:
        """Computes the template embedding: everything that does not depend on the search crop.

        Args:
          template: [..., Z, Z, 3], with the target at its center.
          target_size: [..., 2], the target's width and height over the template's side.
          train: whether to use batch statistics and dropout.
        """
        raise NotImplementedError

    def match(self, embedding: Any, search: jax.Array, train: bool = False) -> Prediction:
        """Predicts scores and boxes for the target of `embedding` in `search` [..., X, X, 3]."""
        raise NotImplementedError

    @staticmethod
    def merge_embeddings(first: Any, second: Any) -> Any:
        """Merges the embeddings of two templates of one target. The default is their mean."""
        return jax.tree.map(lambda a, b: (a + b) / 2, first, second)

    def __call__(
        self, template: jax.Array, target_size: jax.Array, search: jax.Array, train: bool = False
    ) -> Prediction:
        return self.match(self.embed(template, target_size, train), search, train)


@register("siamese")
class Siamese(Network):
    """One backbone for both images, then a matcher, then a head.

    >>> siamfc = Siamese(AlexNet(), PlainCorrelation(), ScoreHead())
    """

    backbone: nn.Module
    matcher: nn.Module
    head: nn.Module

    def embed(self, template: jax.Array, target_size: jax.Array, train: bool = False) -> Any:
        return self.matcher.embed(self.backbone(template, train), train, target_size)

    def match(self, embedding: Any, search: jax.Array, train: bool = False) -> Prediction:
        return self.head(self.matcher(embedding, self.backbone(search, train), train), train)


@register("siamvit")
class SiamViT(Network):
    """A transformer that matches in every block.

    The template goes through the blocks once, with its target's tokens marked, and each block's
    keys and values are cached. Search tokens attend to themselves and to that cache. Nearly all of
    the computation is matrix products, which XLA runs efficiently on a CPU.

    Attributes:
      template_cells: the template's side, in tokens.
      search_cells: the search crop's side, in tokens.
      dynamic_template: whether an embedding also holds a second template, from a recent frame and
        marked by a role embedding of its own. `embed` fills it with the initial template, and
        `update_embedding` replaces it.
    """

    backbone: ViT
    head: nn.Module
    template_cells: int = 5
    search_cells: int = 10
    dynamic_template: bool = False

    def setup(self) -> None:
        def make_embedding(name: str, *shape: int) -> jax.Array:
            return self.param(name, nn.initializers.normal(0.02), (*shape, self.backbone.width))

        self.template_position = make_embedding("template_position", *[self.template_cells] * 2)
        self.search_position = make_embedding("search_position", *[self.search_cells] * 2)
        self.target_role = make_embedding("target_role")
        self.context_role = make_embedding("context_role")
        if self.dynamic_template:
            self.dynamic_role = make_embedding("dynamic_role")

    def embed(self, template: jax.Array, target_size: jax.Array, train: bool = False) -> Any:
        if self.dynamic_template:
            return self.embed_templates(template, target_size, template, target_size, train)
        return self._encode_template(template, target_size, 0.0, train)

    def embed_templates(
        self,
        initial: jax.Array,
        initial_size: jax.Array,
        dynamic: jax.Array,
        dynamic_size: jax.Array,
        train: bool = False,
    ) -> Any:
        """Embeds an initial and a dynamic template, each with its target size as in `embed`."""
        templates, sizes = jnp.stack([initial, dynamic]), jnp.stack([initial_size, dynamic_size])
        roles = jnp.stack([jnp.zeros_like(self.dynamic_role), self.dynamic_role])
        roles = jnp.expand_dims(roles, range(1, initial.ndim))
        # One batched call compiles the blocks once.
        both = self._encode_template(templates, sizes, roles, train)
        return jax.tree.map(lambda pair: jnp.concatenate([pair[0], pair[1]], axis=-2), both)

    def update_embedding(self, embedding: Any, template: jax.Array, target_size: jax.Array) -> Any:
        """Returns `embedding` with `template` as its dynamic template."""
        dynamic = self._encode_template(template, target_size, self.dynamic_role, False)
        initial = jax.tree.map(lambda leaf: leaf[..., : self.template_cells**2, :], embedding)
        return _concatenate_tokens(initial, dynamic)

    def _encode_template(
        self, template: jax.Array, target_size: jax.Array, role: ArrayLike, train: bool
    ) -> Any:
        coverage = compute_coverage(self.template_cells, target_size)
        role += coverage * self.target_role + (1 - coverage) * self.context_role
        return self.backbone(template, self.template_position + role, None, train)[1]

    def match(self, embedding: Any, search: jax.Array, train: bool = False) -> Prediction:
        features, _ = self.backbone(search, self.search_position, embedding, train)
        return self.head((features,), train)

    @staticmethod
    def merge_embeddings(first: Any, second: Any) -> Any:
        """Concatenates the keys and values, so that search tokens attend to both templates."""
        return _concatenate_tokens(first, second)


def _concatenate_tokens(first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=-2), first, second)
