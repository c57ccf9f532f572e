"""Times each matcher and its usual PyTorch implementation, in inference and in training.

    python benchmarks/matchers.py [MATCHER ...]

The features have 256 channels, 8x8 cells for the template and 24x24 for the search region. Tracking
is one target with a precomputed template embedding. Training is forward and backward on four pairs.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import torch
from reporting import format_table
from torch import nn
from torch.nn import functional as F

from siamjax.nn.backend import compiler_options
from siamjax.nn.layers import prepare_for_inference
from siamjax.nn.precision import cast_kernels, resolve_dtype
from siamjax.training.recipes.parts import MATCHERS

C, Z, X = 256, 8, 24  # Channels, template side and search region side.
BATCH_SIZE, ROUND_COUNT = 4, 5


def build_conv_norm(inputs, outputs, size, *next_layers, groups=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, groups=groups), nn.BatchNorm2d(outputs), *next_layers
    )


def build_se_gate(width, hidden):
    layers = nn.Conv2d(width, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, width, 1), nn.Sigmoid()
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), *layers)


def correlate(z, x, channels=C, padding=0):
    """Correlates each sample with its own kernels of `channels` channels, in one convolution."""
    kernels, images = z.reshape(-1, channels, *z.shape[2:]), x.reshape(1, -1, *x.shape[2:])
    y = F.conv2d(images, kernels, padding=padding, groups=images.shape[1] // channels)
    return y.reshape(len(x), -1, *y.shape[2:])


def correlate_pixelwise(z, x):
    return (z.flatten(2).mT @ x.flatten(2)).unflatten(2, x.shape[2:])


def to_tokens(x):
    return x.flatten(2).mT


# Each builder takes `layer(key, factory)`, which memoizes modules, and returns `embed` and `match`.


def build_plain(layer):
    return lambda z: z, lambda z, x: [correlate(z, x)]


def build_attended(layer):
    def attend(x):
        q, k, v = (to_tokens(layer(name, lambda: nn.Conv2d(C, C // 2, 1))(x)) for name in "qkv")
        attended = F.scaled_dot_product_attention(q, k, v).mT.unflatten(2, x.shape[2:])
        x = x + layer("out", lambda: nn.Conv2d(C // 2, C, 1))(attended)
        return x * layer("gate", lambda: build_se_gate(C, C // 16))(x)

    return lambda z: (z, attend(z)), lambda z, x: [correlate(z[0], x), correlate(z[1], attend(x))]


def build_correlation_filter(layer):
    window, peak = torch.hann_window(Z).outer(torch.hann_window(Z)), torch.rand(Z, Z // 2 + 1)

    def embed(z):
        z = torch.fft.rfft2(z * window)
        return torch.fft.irfft2(z * peak / ((z * z.conj()).real.sum(1, keepdim=True) + Z * Z))

    return embed, lambda z, x: [correlate(z, x)]


def build_up_channel(layer):
    def embed(z):
        return [layer(f"z{n}", lambda n=n: nn.Conv2d(C, n * C, 3))(z) for n in (10, 20)]

    def match(zs, x):
        return [correlate(z, layer(i, lambda: nn.Conv2d(C, C, 3))(x)) for i, z in enumerate(zs)]

    return embed, match


def build_depthwise(layer):
    def adjust(side, x):
        return [layer((side, i), lambda: build_conv_norm(C, C, 3, nn.ReLU()))(x) for i in range(2)]

    def match(zs, x):
        return [correlate(z, x, 1) for z, x in zip(zs, adjust("x", x), strict=True)]

    return lambda z: adjust("z", z), match


def build_pixelwise(layer):
    def match(z, x):
        x = correlate_pixelwise(z, x)
        for index, width in enumerate((128, 128, 64)):
            x = layer(
                index, lambda x=x, width=width: build_conv_norm(x.shape[1], width, 1, nn.ReLU())
            )(x)
        return [x * layer("gate", lambda: build_se_gate(64, 16))(x)]

    return lambda z: z, match


def build_nanotrack(layer):
    def adjust(side, x):
        return [layer((side, i), lambda: build_conv_norm(C, C, 1))(x) for i in range(4)]

    def match_branch(i, zs, xs):
        a = correlate_pixelwise(zs[i], xs[i])
        a = a * layer(("gate", i), lambda: build_se_gate(64, 64))(a)
        a = layer(
            ("filter", i),
            lambda: build_conv_norm(64, 64, 2, nn.ReLU6(), build_conv_norm(64, 64, 1), groups=64),
        )(a)
        b = correlate(zs[i + 1][..., 2:-2, 2:-2], xs[i + 1], 1, padding=1)
        return layer(("merge", i), lambda: nn.Conv2d(64 + C, C, 1))(torch.cat([a, b], 1))

    def match(zs, x):
        xs = adjust("x", x)
        return [match_branch(i, zs, xs) for i in (0, 2)]

    return lambda z: adjust("z", z), match


def build_acm(layer):
    def embed(z):
        return layer("z", lambda: build_conv_norm(C, C, 3, nn.ReLU(), nn.Conv2d(C, 2 * C, Z - 2)))(
            z
        )

    def match(z, x):
        x = layer("x", lambda: build_conv_norm(C, C, 3, nn.ReLU(), nn.Conv2d(C, 2 * C, 5)))(x)
        return [layer("norm", lambda: nn.BatchNorm2d(2 * C))(x + z).relu()]

    return embed, match


def build_graph_attention(layer):
    def project_value(x):
        return layer("value", lambda: build_conv_norm(C, C, 1, nn.ReLU()))(x)

    def match(z, x):
        queries = to_tokens(layer("query", lambda: nn.Conv2d(C, C, 1))(x))
        attended = F.scaled_dot_product_attention(queries, *z).mT.unflatten(2, x.shape[2:])
        return [
            layer("merge", lambda: build_conv_norm(2 * C, C, 1, nn.ReLU()))(
                torch.cat([attended, project_value(x)], 1)
            )
        ]

    return lambda z: (
        to_tokens(layer("key", lambda: nn.Conv2d(C, C, 1))(z)),
        to_tokens(project_value(z)),
    ), match


def apply_attention(layer, name, x, y, mlp=True):
    attend = layer((name, 0), lambda: nn.MultiheadAttention(C, 8, batch_first=True))
    x = layer((name, 1), lambda: nn.LayerNorm(C))(x + attend(x, y, y, need_weights=False)[0])
    if not mlp:
        return x
    hidden = layer(
        (name, 2), lambda: nn.Sequential(nn.Linear(C, 2048), nn.ReLU(), nn.Linear(2048, C))
    )
    return layer((name, 3), lambda: nn.LayerNorm(C))(x + hidden(x))


def build_cross_attention(layer):
    def match(z, x):
        x = to_tokens(x)
        for i in range(4):
            z, x = (apply_attention(layer, (i, j), a, a, False) for j, a in enumerate((z, x)))
            z, x = apply_attention(layer, (i, 2), z, x), apply_attention(layer, (i, 3), x, z)
        return [apply_attention(layer, "last", x, z)]

    return to_tokens, match


def build_encoder_decoder(layer):
    def match(z, x):
        joint_tokens, query = torch.cat([z, to_tokens(x)], 1), torch.ones(len(x), 1, C)
        for i in range(6):
            joint_tokens = apply_attention(layer, (i, 0), joint_tokens, joint_tokens)
        for i in range(6):
            query = apply_attention(layer, (i, 1), query, joint_tokens)
        return [joint_tokens[:, Z * Z :] * (joint_tokens[:, Z * Z :] @ query.mT)]

    return to_tokens, match


TORCH_BUILDERS = {
    "plain": build_plain,
    "attended": build_attended,
    "filter": build_correlation_filter,
    "up-channel": build_up_channel,
    "depthwise": build_depthwise,
    "pixelwise": build_pixelwise,
    "nanotrack": build_nanotrack,
    "acm": build_acm,
    "graph-attention": build_graph_attention,
    "cross-attention": build_cross_attention,
    "encoder-decoder": build_encoder_decoder,
}


def build_torch_functions(name, z, x):
    """Returns the PyTorch functions for one inference call and one training step."""
    modules, module_cache = nn.ModuleDict(), {}

    def layer(key, factory):
        if key not in module_cache:
            module_cache[key] = modules[str(len(module_cache))] = factory()
        return module_cache[key]

    embed, match = TORCH_BUILDERS[name](layer)
    z, x = (torch.tensor(a).permute(0, 3, 1, 2).contiguous().requires_grad_() for a in (z, x))

    def train():
        modules.train().zero_grad()
        sum(y.square().mean() for y in match(embed(z), x)).backward()

    train()
    modules.eval()
    with torch.no_grad():
        embedding = embed(z[:1])

    @torch.no_grad()
    def track():
        if modules.training:
            modules.eval()
        match(embedding, x[:1])

    return track, train


def build_jax_functions(name, z, x):
    """Returns the siamjax functions for one inference call and one training step."""
    matcher, dtype = MATCHERS[name], resolve_dtype("auto")

    def embed_and_match(bound, z, x, train=False):
        return bound(bound.embed(z, train), x, train)

    def compute_loss(params, z, x):
        cast = cast_kernels({**variables, "params": params}, dtype)
        maps, _ = matcher.apply(cast, z, x, True, method=embed_and_match, mutable=["batch_stats"])
        return sum(jnp.square(y).mean() for y in maps)

    shapes = jax.eval_shape(lambda: matcher.init(jax.random.key(0), z, x, method=embed_and_match))
    uniform = np.random.default_rng(0).uniform
    variables = {"params": {}} | jax.tree.map(
        lambda a: np.float32(uniform(0, 0.01, a.shape)), shapes
    )
    inference_variables, params, z, x = jax.device_put(
        (prepare_for_inference(variables, dtype), variables["params"], z, x)
    )
    embedding, search = (
        jax.jit(lambda v: matcher.apply(v, z[0], method="embed"))(inference_variables),
        x[0],
    )
    track = jax.jit(matcher.apply, compiler_options=compiler_options())
    train = jax.jit(jax.grad(compute_loss, (0, 1, 2)), compiler_options=compiler_options())
    return (
        lambda: jax.block_until_ready(track(inference_variables, embedding, search)),
        lambda: jax.block_until_ready(train(params, z, x)),
    )


def measure_interleaved(*functions):
    """Runs `functions` interleaved, and returns the minimum time of each in milliseconds."""
    times = np.zeros((ROUND_COUNT, len(functions), 2))
    for round_index, index, repeat in np.ndindex(times.shape):
        time.sleep(0 if repeat else 0.02)  # Lets the other library's threads stop spinning.
        start_time = time.perf_counter()
        functions[index]()
        times[round_index, index, repeat] = 1000 * (time.perf_counter() - start_time)
    return times.min((0, 2))


def main():
    normal = np.random.default_rng(0).standard_normal
    z, x = (normal((BATCH_SIZE, side, side, C), np.float32) for side in (Z, X))
    rows = []
    for name in sys.argv[1:] or MATCHERS:
        row = [name]
        for pair in zip(
            build_jax_functions(name, z, x), build_torch_functions(name, z, x), strict=True
        ):
            jax_ms, torch_ms = measure_interleaved(*pair)
            row += [f"{jax_ms:.2f}", f"{torch_ms:.2f}", f"{torch_ms / jax_ms:.1f}x"]
        rows.append(row)
    headers = ["Matcher", "Tracking", "PyTorch", "Ratio", "Training", "PyTorch", "Ratio"]
    print(format_table(rows, headers))


if __name__ == "__main__":
    main()
