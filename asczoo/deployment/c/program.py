"""All the C files of one model, and the flash and RAM that they need."""

import re
from importlib.resources import files
from string import Template

import numpy as np

from asczoo import __version__
from asczoo.deployment.c.frontend import aligned, frontend_for
from asczoo.deployment.c.network import Network
from asczoo.deployment.c.text import Tables, defines, literal
from asczoo.errors import ExportError
from asczoo.graphs import Compiled, device_graph
from asczoo.spec import Spec, UnknownRule

DEFAULT_PREFIX = "asczoo"
#: Each file begins with this, which tells it from a user's own file.
MARK = "/* Written by asczoo"
#: A bound on the stack below `asczoo_push`, without the handlers.
STACK_BYTES = 1024

_COPIED = (
    *("model.h", "model.c", "frontend.h", "frontend.c", "events.h", "events.c", "network.h", "kernels.h"),
    *("arithmetic.h", "convolutions.c", "kernels_int8.c", "kernels_float.c"),
)
_GENERATED = ("config.h", "network.c", "weights.h", "frontend_tables.h", "event_tables.h", "model_tables.h")
# The code that Arm's gcc 12 makes with -O2 for a Cortex-M4, with what it needs from the C library.
_BASE_CODE_BYTES, _INT8_CODE_BYTES, _FLOAT_CODE_BYTES, _CALL_BYTES = 8000, 5000, 2500, 24


def file_names(prefix: str) -> list[str]:
    """The names of the exported files. The header that firmware includes comes first."""
    return [*(f"{prefix}_{name}" for name in (*_COPIED, *_GENERATED)), "example.c"]


class Program:
    """A classifier or a tagger as C.

    Attributes:
        spec: The model's description.
        prefix: What the names of files, functions and macros begin with.
        network: The network's part.
        ram_bytes: The arena on a 32-bit processor, and `STACK_BYTES`.
        flash_bytes: The constants, and an estimate of the code for a Cortex-M4.
    """

    def __init__(self, compiled: Compiled, prefix: str = DEFAULT_PREFIX) -> None:
        spec = compiled.spec
        graph = device_graph(compiled, embedding=bool(spec.unknown and spec.unknown.prototypes))
        if spec.task == "detection":
            raise ExportError("C takes classifiers and taggers, and this model is a detector; export it to ONNX")
        frontend = frontend_for(compiled)
        network = Network(graph, 4 * frontend.sizes["WORK_FLOATS"])
        self.spec, self.prefix, self.network = spec, prefix, network

        rules = spec.decoding.rules(spec.labels, spec.event_hop_samples / spec.sample_rate, spec.clip_seconds)
        rule_table, rows = Tables(), rules[:1] if len(set(rules)) == 1 else rules
        rule_table.add("class_rule", "rules[]", literal(rows), 20 * len(rows))
        median, mean = max(rule.median_frames for rule in rules), max(rule.mean_frames for rule in rules)
        classes, (answer_header, answer_bytes) = len(spec.labels), _answer_tables(spec)
        has_int8 = any(value.dtype == "int8" for value in graph.values.values())
        has_float = any(graph.values[name].dtype == "float32" for node in graph.nodes for name in node.sources)
        self._sizes = frontend.sizes | {
            "MODEL_NAME": spec.model,
            "LICENSE": spec.license,
            "CLASSES": classes,
            "IS_TAGGER": spec.task == "tagging",
            "SAMPLE_RATE": spec.sample_rate,
            "WINDOW_SAMPLES": spec.clip_samples,
            "HOP": spec.hop_samples,
            "EVENT_HOP": spec.event_hop_samples,
            "NETWORK_BYTES": network.memory_bytes,
            "WORK_OFFSET": network.work_offset // 4,
            "MEDIAN_WINDOWS": median,
            "MEAN_WINDOWS": mean,
            "HAS_INT8": has_int8,
            "HAS_FLOAT": has_float,
        }
        self._headers = {
            "weights.h": f"/* The constants of the network. */\n{network.tables}",
            "frontend_tables.h": f"/* The settings and tables of the front end. */\n{frontend.header}",
            "event_tables.h": f"/* The event rule of each class, or one for all. */\n{rule_table}",
            "model_tables.h": f"/* The labels, and the rule for unknown sounds. */\n{answer_header}",
        }

        # These follow the structures in events.h and model.c.
        events = aligned(32 + classes * (4 * median + 4 * mean + 16))
        self.ram_bytes = aligned(frontend.state_bytes + events + network.memory_bytes + 4 * classes + 20) + STACK_BYTES
        constants = network.tables.size + frontend.table_bytes + rule_table.size + answer_bytes
        kernels = _INT8_CODE_BYTES * has_int8 + _FLOAT_CODE_BYTES * has_float
        self.flash_bytes = constants + _BASE_CODE_BYTES + kernels + _CALL_BYTES * network.statements

    def files(self) -> dict[str, str]:
        """The name of each file -> its text, in the order of `file_names`."""
        texts = {name: _source(name) for name in _COPIED} | {name: f"{text}\n" for name, text in self._headers.items()}
        texts["config.h"] = Template(_source("config.h")).substitute({k: literal(v) for k, v in self._sizes.items()})
        texts["network.c"] = Template(_source("network.c")).substitute(layers=self.network.body())
        ordered = [*(texts[name] for name in (*_COPIED, *_GENERATED)), _source("example.c")]
        head = f"{MARK} {__version__}. The next export replaces this file. */\n"
        return {name: head + self.renamed(text) for name, text in zip(file_names(self.prefix), ordered, strict=True)}

    def renamed(self, text: str) -> str:
        """C source with this program's prefix in place of the default."""
        prefixes = {"asczoo": self.prefix, "ASCZOO": self.prefix.upper()}
        return re.sub(r"\b(asczoo|ASCZOO)(?=_)", lambda match: prefixes[match[0]], text)

    def checker(self) -> str:
        """The source of the program that checks this one."""
        return self.renamed(_source("check.c"))


def _answer_tables(spec: Spec) -> tuple[str, int]:
    """The labels and the rule for unknown sounds, and their bytes. A prototype takes one byte for each number."""
    rule, tables = spec.unknown or UnknownRule(0), Tables()
    macros = defines(
        HAS_UNKNOWN_RULE=bool(spec.unknown),
        LEAST_FAMILIARITY=rule.threshold,
        STEEPNESS=rule.steepness,
        LOGIT_WEIGHT=rule.logit_weight,
        PROTOTYPES=len(rule.prototypes),
        RIVALS=len(rule.rivals),
        FEATURES=len(rule.centre),
    )
    if rule.prototypes:
        prototypes = np.array(rule.prototypes + rule.rivals, np.float32)
        scales = np.maximum(np.abs(prototypes).max(axis=1, keepdims=True) / 127, np.float32(1e-20))
        tables.array("centre", np.array(rule.centre, np.float32))
        tables.array("prototypes", (prototypes / scales).round().astype(np.int8))
        tables.array("prototype_scales", scales)
    labels = "".join(f"    {literal(label)},\n" for label in spec.labels)
    header = f"{macros}\n\nconst char *const asczoo_labels[ASCZOO_CLASSES] = {{\n{labels}}};\n\n{tables}"
    return header.strip(), tables.size + sum(len(label.encode("utf-8", "replace")) + 8 for label in spec.labels)


def _source(name: str) -> str:
    return (files("asczoo.deployment.c") / "sources" / name).read_text("ascii")
