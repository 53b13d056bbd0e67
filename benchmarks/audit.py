"""Score other counters on the auditor's test networks, and time them. Run from the repository root.

python benchmarks/audit.py
"""

import math
import re
import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import torch
from fvcore.nn import FlopCountAnalysis
from timing import best_times, print_table
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torchinfo import summary

import asczoo
from asczoo.complexity.inputs import Example
from asczoo.complexity.measuring import measured
from asczoo.complexity.peers import ask_fvcore, ask_torchinfo

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.complexity.cases import CASES


def flop_counter(network, example):
    try:
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            network.eval()(*example.args, **example.kwargs)
    except Exception:
        return None
    return counter.get_total_flops() // 2


COUNTERS = {
    "asczoo": lambda network, example: asczoo.audit(network, *example.args, **example.kwargs).macs,
    "torchinfo": lambda network, example: ask_torchinfo(network, example).macs,
    "fvcore": lambda network, example: ask_fvcore(network, example).macs,
    "FlopCounterMode": flop_counter,
}


def allowance(name, case):
    """The most that a counter adds on purpose. A difference of definition is not scored as a fault."""
    with measured(case.network, [Example(case.args, case.kwargs)]) as measurement:
        steps = measurement.recording.steps
    total = 0
    for step in steps:
        outputs = math.prod(step.shape)
        if name == "torchinfo" and step.weights:  # bias adds, up to eight for an LSTM, and the parameters of norms
            total += outputs * (8 if re.search("lstm|gru|rnn", step.operator) else 1)
        if name == "fvcore" and re.search("norm|upsample", step.operator):
            total += outputs * 5
    return total


def score():
    totals, right = Counter(), Counter()
    for (kind, _), build in CASES.items():
        totals.update([kind, "All"])
        for name, count in COUNTERS.items():
            torch.manual_seed(0)
            case = build()
            macs = count(case.network, Example(case.args, case.kwargs))
            if macs is not None and case.macs <= macs <= case.macs + allowance(name, case):
                right.update([(kind, name), ("All", name)])
    kinds = sorted(totals, key=lambda kind: kind == "All")
    rows = [(kind, totals[kind], *(right[kind, name] for name in COUNTERS)) for kind in kinds]
    print_table(["Kind", "Networks", *COUNTERS], rows)


def operator_count(network, x):
    with measured(network, [Example((x,))]) as measurement:
        return measurement.layers(None)


def fvcore(network, x):
    return FlopCountAnalysis(network, x).unsupported_ops_warnings(False).uncalled_modules_warnings(False).total()


def speed(rounds=10):
    contenders = {
        "Operator count": operator_count,
        "Whole audit": asczoo.audit,
        "fvcore": fvcore,
        "FlopCounterMode": lambda network, x: flop_counter(network, Example((x,))),
        "torchinfo": lambda network, x: summary(network, input_data=x, verbose=0),
    }
    networks = {
        "cp_mobile": (asczoo.create("cp_mobile").network, (1, 1, 256, 65)),
        "bc_pacn_64": (asczoo.create("bc_pacn_64").network, (1, 2, 256, 65)),
        "BiGRU, 626 steps": (nn.GRU(128, 128, 2, batch_first=True, bidirectional=True), (1, 626, 128)),
    }
    rows = []
    for label, (network, shape) in networks.items():
        calls = [partial(count, network.eval(), torch.randn(shape)) for count in contenders.values()]
        times = dict(zip(contenders, best_times(calls, rounds), strict=True))
        ratio = times["fvcore"] / times["Operator count"]
        rows.append((label, *(f"{1000 * seconds:.1f}" for seconds in times.values()), f"{ratio:.1f}x"))
    print(f"\nMilliseconds on one thread, best of {rounds}. The whole audit includes a run of torchinfo.\n")
    print_table(["Network", *contenders, "fvcore / count"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    score()
    speed()
