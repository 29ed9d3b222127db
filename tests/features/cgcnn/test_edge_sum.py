import sys
from types import SimpleNamespace

import torch

from matexplore.features.cgcnn.edge_sum import has_kernel


def test_a_kernel_that_does_not_compile_gives_way_in_one_line(monkeypatch, caplog):
    def try_out(*_):
        raise RuntimeError("at 61:26:\n    tl.dot(...)\ninput_precision must be ieee. Got tf32x3")

    broken = SimpleNamespace(try_out=try_out)
    monkeypatch.setitem(sys.modules, "matexplore.features.cgcnn.edge_kernel", broken)
    on_card = SimpleNamespace(is_cuda=True, dtype=torch.float32, shape=(14, 41), device="cuda:9")
    with caplog.at_level("INFO", logger="matexplore"):
        assert not has_kernel(on_card)
        with torch.no_grad():
            assert not has_kernel(on_card)
    (line,) = caplog.messages
    assert line.endswith("(input_precision must be ieee. Got tf32x3)")
