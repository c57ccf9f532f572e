import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

from siamjax import InputError, nn
from siamjax.nn.layers import prepare_for_inference
from siamjax.nn.ops import convolution

sample_normal = np.random.default_rng(0).standard_normal


@pytest.mark.parametrize("is_cpu", [True, False])
@pytest.mark.parametrize(
    ("channels", "settings"),
    [
        (3, {"size": 11, "stride": 2}),
        (3, {"size": 7, "stride": 2, "padding": 3}),
        (16, {"size": 5, "groups": 2}),
        (16, {"size": 3, "stride": 2, "padding": 1}),
        (16, {"size": 3, "dilation": 2, "padding": 2}),
        (16, {"size": 1}),
    ],
)
def test_conv_matches_flax_on_each_backend(monkeypatch, is_cpu, channels, settings):
    monkeypatch.setattr(convolution, "on_cpu", lambda: is_cpu)
    layer = nn.Conv(6, **settings)
    reference = flax.linen.Conv(
        6,
        (layer.size, layer.size),
        layer.stride,
        layer.padding,
        kernel_dilation=layer.dilation,
        feature_group_count=layer.groups,
        bias_init=flax.linen.initializers.normal(),
    )
    x = sample_normal((2, 23, 30, channels), np.float32)
    variables = reference.init(jax.random.key(0), x)
    np.testing.assert_allclose(
        jax.jit(layer.apply)(variables, x), reference.apply(variables, x), atol=1e-4
    )


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize(("shape", "dilation"), [((10, 12), 1), ((9, 7), 1), ((2, 19, 22), 4)])
def test_winograd_approximates_float32(shape, dilation, size):
    layer, x = (
        nn.Conv(32, size, groups=2, dilation=dilation),
        sample_normal((*shape, 16), np.float32),
    )
    variables = jax.device_get(layer.init(jax.random.key(0), x))
    prepared = prepare_for_inference(variables, jnp.bfloat16)
    assert len(prepared["winograd"]["kernel"]) == 16
    prepared["params"]["kernel"] *= 0  # Only the transformed kernels may be used.
    expected = layer.apply(variables, x)
    assert np.linalg.norm(jax.jit(layer.apply)(prepared, x) - expected) < 0.01 * np.linalg.norm(
        expected
    )


@pytest.mark.parametrize("function", [nn.correlation, nn.depthwise_correlation])
@pytest.mark.parametrize("search_shape", [(3, 4, 2), (6, 9, 2), (9, 4, 2)])
def test_correlation_rejects_template_larger_than_search(function, search_shape):
    template = np.ones((7, 5, 2), np.float32)
    assert function(template, template).shape[:2] == (1, 1)
    with pytest.raises(InputError, match=r"template has \(7, 5\) cells.*\(template, search\)"):
        function(template, np.ones(search_shape, np.float32))


def test_max_pool_matches_flax():
    x = sample_normal((2, 12, 15, 3), np.float32)
    np.testing.assert_array_equal(convolution.max_pool(x), flax.linen.max_pool(x, (3, 3), (2, 2)))


def test_correlations_match_scipy():
    banks, search = (
        sample_normal((2, 3, 4, 5, 6), np.float32),
        sample_normal((2, 7, 10, 6), np.float32),
    )
    expected = np.zeros((2, 5, 7, 5, 6))
    for sample, output, channel in np.ndindex(2, 5, 6):
        expected[sample, :, :, output, channel] = signal.correlate2d(
            search[sample, :, :, channel], banks[sample, :, :, output, channel], "valid"
        )
    template = banks[..., 0, :]
    for actual, expected_value in [
        (nn.up_channel_correlation(banks, search), expected.sum(-1)),
        (nn.depthwise_correlation(template, search), expected[..., 0, :]),
        (nn.correlation(template, search), expected[..., 0, :].sum(-1)),
    ]:
        np.testing.assert_allclose(actual, expected_value, atol=1e-4)


@pytest.mark.parametrize(
    ("channels", "size", "stride", "dilation"), [(3, 7, 2, 1), (16, 3, 2, 1), (16, 3, 1, 2)]
)
def test_convolve_bfloat16_gradient_approximates_lax(channels, size, stride, dilation):
    x, kernel = (
        sample_normal((2, 14, 17, channels), np.float32),
        sample_normal((size, size, channels, 8)),
    )

    def convolve_bfloat16(x, kernel):
        return convolution.convolve(x, kernel.astype(jnp.bfloat16), stride, dilation)

    def convolve_reference(x, kernel):
        strides, dilations, layout = (
            (stride, stride),
            (dilation, dilation),
            ("NHWC", "HWIO", "NHWC"),
        )
        return jax.lax.conv_general_dilated(x, kernel, strides, "VALID", None, dilations, layout)

    cotangent = sample_normal(jax.eval_shape(convolve_reference, x, kernel).shape, np.float32)
    actual, expected_value = (
        jax.jit(lambda x, kernel, f=f: jax.vjp(f, x, kernel)[1](cotangent))(x, kernel)
        for f in (convolve_bfloat16, convolve_reference)
    )
    for a, b in zip(actual, expected_value, strict=True):
        np.testing.assert_allclose(a, b, atol=0.02 * np.abs(b).max())
