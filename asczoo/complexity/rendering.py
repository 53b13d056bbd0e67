"""A report as a table for the terminal or a notebook."""

from html import escape
from typing import TYPE_CHECKING

from asczoo.text import printable

if TYPE_CHECKING:
    from asczoo.complexity.report import FrontendCost, Report

_HEADER = ("Layer", "Type", "Output", "MACs", "Parameters", "Bytes")
_TEXT_COLUMNS = 3


def as_text(report: "Report") -> str:
    """The layers, the totals and the verdict in aligned columns."""
    rows = [[printable(cell) for cell in row] for row in (_HEADER, *_rows(report))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(widths[index]) if index < _TEXT_COLUMNS else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        )
        for row in rows
    ]
    rule = "-" * len(lines[0])
    facts = _facts(report)
    width = max(len(label) for label, _ in facts)
    summary = [f"{label:{width}}  {printable(text)}" for label, text in facts]
    verdict = (
        ["", printable(report.verdict), *(f"  {printable(text)}" for text in report.problems)] if report.verdict else []
    )
    return "\n".join([lines[0], rule, *lines[1:], rule, *summary, *verdict])


def as_html(report: "Report") -> str:
    """The same as HTML."""

    def row(cells: tuple[str, ...], tag: str = "td") -> str:
        sides = ["left"] * _TEXT_COLUMNS + ["right"] * len(cells)
        parts = (
            f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>' for cell, side in zip(cells, sides, strict=False)
        )
        return f"<tr>{''.join(parts)}</tr>"

    layers = row(_HEADER, "th") + "".join(map(row, _rows(report)))
    problems = "".join(f"<li>{escape(problem)}</li>" for problem in report.problems)
    verdict = f"<p><b>{escape(report.verdict)}</b></p><ul>{problems}</ul>" if report.verdict else ""
    return f"<table>{layers}</table><table>{''.join(map(row, _facts(report)))}</table>{verdict}"


def _rows(report: "Report") -> list[tuple[str, ...]]:
    return [
        (
            layer.name or "(top level)",
            layer.kind,
            "x".join(map(str, layer.output_shape)),
            *(f"{figure:,}" for figure in (layer.macs, layer.params, layer.param_bytes)),
        )
        for layer in report.layers
    ]


def _facts(report: "Report") -> list[tuple[str, str]]:
    bound = "at least " if report.uncounted else ""
    official = f"none; torchinfo failed ({report.dcase_failure})" if report.dcase_failure else f"{report.dcase_macs:,}"
    sizes = ", ".join(f"{size:,} in {precision}" for precision, size in report.bytes_by_precision.items())
    is_convertible = len(set(report.bytes_by_precision.values())) > 1
    storage = (
        f"in {report.precision}" if report.precision else f"as stored ({sizes})" if is_convertible else "as stored"
    )
    facts = [
        ("Model", report.name),
        ("Input", report.input),
        ("MACs", f"{bound}{report.macs:,}"),
        ("Official MACs", official),
        ("Parameters", f"{bound}{report.params:,}"),
        ("Bytes", f"{bound}{report.param_bytes:,} {storage}"),
    ]
    if report.statistics_bytes:
        facts.append(("Running statistics", f"{report.statistics_bytes:,} bytes, not included"))
    if report.other_buffer_bytes:
        facts.append(("Other buffers", f"{report.other_buffer_bytes:,} bytes, not included"))
    facts.append(("Peak activations", f"{report.peak_activation_bytes:,} bytes"))
    if report.frontend:
        facts.append(("Front end", _frontend(report.frontend)))
    for name, opinion in report.peers.items():
        figures = opinion.failure or f"{opinion.macs:,} MACs, {opinion.params:,} parameters"
        facts.append((name, f"no figures; {figures}" if opinion.failure else figures))
    return facts + [("Not counted", item) for item in report.uncounted]


def _frontend(cost: "FrontendCost") -> str:
    parts = [f"{cost.macs:,} MACs"]
    if cost.transforms:
        transforms = " and ".join(f"{count:,} FFTs of {length:,}" for length, count in cost.transforms.items())
        parts.append(f"{transforms} (about {cost.transform_flops / 1e6:.1f}M operations)")
    if cost.params:
        parts.append(f"{cost.params:,} parameters")
    parts += [f"uncounted {item}" for item in cost.uncounted]
    return f"{', '.join(parts)}; not included"
