"""The `siamjax` command, with one more matcher.

python examples/own_matcher.py train --recipe=mix --matcher=mean-product --data=DIR --workdir=mine
python examples/own_matcher.py track clip.mp4 --box=198,214,34,81 --model=mine
"""

import flax.linen

from siamjax import nn
from siamjax.cli.main import main
from siamjax.registry import register


@register("mean-product")
class MeanProduct(nn.Matcher):
    """Scales each search feature channel by the template's mean in that channel."""

    width: int = 64  # Each field is saved with the model, and becomes a flag.

    def embed(self, template, train=False, size=None):
        return template.mean((-3, -2), keepdims=True)

    @flax.linen.compact
    def __call__(self, embedding, search, train=False):
        return (nn.ConvNorm(self.width, 3, padding=1)(embedding * search, train),)


if __name__ == "__main__":
    raise SystemExit(main())
