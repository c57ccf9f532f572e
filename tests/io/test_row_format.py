import numpy as np
import pytest

from siamjax.io.row_format import format_rows


@pytest.mark.parametrize("maximum", [0, 9, 255, 256, 10**4, 10**10])
def test_format_rows_matches_str_format(maximum):
    rng, template = np.random.default_rng(maximum), "{{{:d}}} {:.3f}é{}{:.0f}\n"
    integers = rng.integers(-maximum, maximum + 1, (3, 17_000))
    texts = rng.choice(["", "a", "球,b"], 17_000)
    columns = [integers[0], integers[1] / 1000, texts, integers[2] * 1.0]
    expected = "".join(map(template.format, *(column.tolist() for column in columns)))
    columns[2] = np.array([text.encode() for text in texts], object)
    assert b"".join(format_rows(template, *columns)).decode() == expected


def test_format_rows_rounds_and_leaves_nan_empty():
    values = np.array([np.nan, 9.996, -0.004, -0.006])
    assert b"".join(format_rows("{:.2f};", values)) == b";10.00;0.00;-0.01;"
