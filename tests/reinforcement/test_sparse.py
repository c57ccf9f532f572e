import jax
import numpy as np
import pytest
from scipy import optimize

from siamjax.tracking.ops.sparse_coding import score_patches, solve_lasso


def normalize_rows(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def solve_with_scipy(dictionary, signal, penalty):
    """Solves the lasso as a smooth problem in the code's positive and negative parts."""
    atoms = np.concatenate([dictionary, -dictionary]).astype(float)

    def compute_cost(parts):
        error = parts @ atoms - signal
        return error @ error + penalty * parts.sum(), 2 * atoms @ error + penalty

    start, bounds = np.zeros(len(atoms)), [(0, None)] * len(atoms)
    parts = optimize.minimize(compute_cost, start, jac=True, bounds=bounds, tol=1e-14).x
    return parts[: len(dictionary)] - parts[len(dictionary) :]


@pytest.mark.parametrize("penalty", [0.02, 0.2])
@pytest.mark.parametrize("brightness", [0, 1])
def test_solve_lasso_matches_scipy(penalty, brightness):
    rng = np.random.default_rng(0)
    dictionary = normalize_rows(rng.normal(size=(25, 40)) + brightness)
    signals = normalize_rows(rng.normal(size=(4, 40)) + brightness)
    codes = np.asarray(solve_lasso(dictionary, signals, penalty, 1000))
    expected = np.array([solve_with_scipy(dictionary, signal, penalty) for signal in signals])
    np.testing.assert_allclose(codes, expected, atol=1e-4)
    np.testing.assert_array_equal(codes == 0, expected == 0)


def test_solve_lasso_returns_zeros_for_zero_dictionary():
    assert not solve_lasso(
        np.zeros((25, 40), np.float32), np.ones((4, 40), np.float32), 0.2, 20
    ).any()


def test_score_patches_separates_target_from_background():
    rng = np.random.default_rng(0)
    atoms = normalize_rows(rng.normal(size=(30, 100)))
    patches = normalize_rows(atoms[[2, 20]] + 0.02 * rng.normal(size=(2, 100)))
    scores = jax.jit(score_patches, static_argnums=4)(atoms[:10], atoms[10:], patches, 0.02, 50)
    np.testing.assert_allclose(scores, [1, -1], atol=0.1)
