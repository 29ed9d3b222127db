import pytest
import torch

from matexplore.search import ALEBOGP


@pytest.fixture
def alebo(generator):
    """A fitted model whose values vary along one oblique direction, and 300 candidates."""
    x = torch.rand(340, 5, generator=generator, dtype=torch.float64) - 0.5
    y = torch.sin(5 * (x[:40, :1] + x[:40, 1:2]))
    model = ALEBOGP(x[:40], (y - y.mean()) / y.std())
    model.fit(generator)
    return model, x[40:]
