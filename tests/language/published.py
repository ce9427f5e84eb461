"""The part of test_published.py that runs in the process where tilekit stands in for Triton."""

from differential.global_races import reporting_global_races

import tilekit as tk


def errors_at_a_small_size(name, device):
    import torch
    from library_ops import OPERATIONS, SMALL

    torch.manual_seed(0)
    with tk.use_device(device), reporting_global_races():
        return OPERATIONS[name](SMALL).errors()
