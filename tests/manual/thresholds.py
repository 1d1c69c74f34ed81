"""The constants that can change a verdict, found in the code.

They are the module-level names that are given a number, in the modules that decide a verdict or check the logs. One
that follows from others does not count, and nor do those in `_SIZES`.
"""

import ast
import re
from pathlib import Path

_DECIDING = """
    ope/thresholds ope/gate/**/* ope/inference/* ope/estimators/linearised ope/data/rules
    ope/aggregates/logs ope/aggregates/meanings ope/aggregates/propensities ope/aggregates/samples
    ope/aggregates/shared_draws tasks/candidates/audit tasks/candidates/mixtures
    tasks/candidates/table_rules tasks/scan/* tasks/slates/examination tasks/validation/completeness
    tasks/validation/extents expectations/*
"""
# These give advice, figures that never decide, or only move rows about.
_OTHERS = "/(advice|options|outlook|forecast|ab_tests|interval|batches|summarise|local_days|weightings)$"
# Units of time, bounds of floating point, and sizes that only save work or memory.
_SIZES = {
    *("_HOUR", "_QUARTER_HOUR", "_MICROSECOND"),
    *("LARGEST_NUMBER", "_JUST_UNDER_1", "_ONE", "_OCTAVE", "_LEAST", "STAND_IN"),
    *("GLANCE", "_GLANCE", "_SHOWN", "_MOST_ACTIONS", "PROPENSITY_BINS"),
}


def thresholds(root=Path(__file__).parents[2]):
    """Each one's module, name, value as written, and comment."""
    for path in (path for pattern in _DECIDING.split() for path in sorted(root.glob(f"{pattern}.py"))):
        module, source = path.relative_to(root).with_suffix("").as_posix(), path.read_text()
        lines = source.splitlines()
        for node in [] if re.search(_OTHERS, module) else ast.parse(source).body:
            if isinstance(node, ast.Assign):
                above, beside = lines[node.lineno - 2], lines[node.end_lineno - 1].partition("  # ")[2]
                comment = beside or (above[2:] if above.startswith("# ") else "")
                is_several = isinstance(node.targets[0], ast.Tuple)
                pairs = (node.targets[0].elts, node.value.elts) if is_several else (node.targets, [node.value])
                for name, value in zip(*pairs, strict=True):
                    if _is_number(value) and name.id not in _SIZES:
                        yield module, name.id, ast.get_source_segment(source, value), comment


def _is_number(value):
    """Written out, or as a `timedelta` or a `range` of such."""
    names = {each.id for each in ast.walk(value) if isinstance(each, ast.Name)}
    kinds = {type(each.value) for each in ast.walk(value) if isinstance(each, ast.Constant)}
    return bool(kinds) and kinds <= {int, float} and names <= {"timedelta", "range"}
