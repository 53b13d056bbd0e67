"""Time PSDS1 and PSDS2 of DESED's 50 operating points, from the files, against psds_eval 0.5.3.

    python -m venv psds-venv && psds-venv/bin/pip install psds_eval==0.5.3 'numpy<2' 'pandas<2.1'
    python benchmarks/psds.py FOLDER --reference psds-venv/bin/python

FOLDER has validation.tsv, validation_durations.tsv and a table per threshold in student/predictions_operating_points/.
Times are CPU seconds on one thread, without imports: the best of three new processes, so that nothing is cached.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from timing import print_table


def ours(points, truth, durations):
    from asczoo.metrics import psds

    return lambda: [psds(points, truth, durations, scenario) for scenario in (1, 2)]


def psds_eval(points, truth, durations):
    import pandas
    from psds_eval import PSDSEval

    def score():
        reference, metadata, *tables = (pandas.read_csv(path, sep="\t") for path in (truth, durations, *points))
        values = []
        for criterion, alpha_ct in ((0.7, 0), (0.1, 0.5)):
            evaluator = PSDSEval(criterion, criterion, 0.3, ground_truth=reference, metadata=metadata)
            for table in tables:
                evaluator.add_operating_point(table)
            values.append(evaluator.psds(alpha_ct, alpha_st=1, max_efpr=100).value)
        return values

    return score


CONTENDERS = {"asczoo": ours, "psds_eval 0.5.3": psds_eval}


def measure(name, folder):
    points = sorted((folder / "student" / "predictions_operating_points").glob("*.tsv"))
    score = CONTENDERS[name](points, folder / "validation.tsv", folder / "validation_durations.tsv")
    start = time.process_time()
    values = score()
    print(json.dumps([time.process_time() - start, *values]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--reference", help="a Python that has psds_eval")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return measure(options.run, options.folder)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    rows = {}
    for name in [*CONTENDERS] * 3:
        if python := sys.executable if name == "asczoo" else options.reference:
            command = [python, "-W", "ignore", __file__, options.folder, "--run", name]
            row = json.loads(subprocess.check_output(command, env=environment))
            rows[name] = min(row, rows.get(name, row))
    slowest = max(seconds for seconds, _, _ in rows.values())
    cells = [(name, f"{a:.6f}", f"{b:.6f}", f"{t:.2f}", f"{slowest / t:.0f}×") for name, (t, a, b) in rows.items()]
    print_table(["Scorer", "PSDS1", "PSDS2", "Seconds for both", "Speed"], cells)


if __name__ == "__main__":
    main()
