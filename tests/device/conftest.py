import pytest
import torch

import graphlift


@pytest.fixture(
    params=[pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def device(request):
    torch.manual_seed(0)
    yield request.param
    graphlift.reset()
