"""What must hold for every study. Each property yields a sentence for each fault that it finds."""

import math
import re
import tempfile
import traceback
from pathlib import Path

import ope
from tests.combinations import oracle
from tests.combinations.nights import LivingProject
from tests.combinations.storage import Storage, inseparable_rows, reading, store, write_config

ROUNDING = 1e-6
QUADRATURE = 2e-5  # The manual gives Plackett-Luce's marginals about six digits.
_BOUNDS = "lift_lower|lift_upper|gate_lower|gate_upper|more_days|detectable_lift"
# Candidates share alpha, so these depend on who else is present.
MOVES_WITH_OTHER_CANDIDATES = f".*({_BOUNDS}|verdict|status|harmed)"
_NAMING_FIELDS = ("candidate", "versus", "estimator", "cap", "parameter", "segment", "date", "low", "logger", "level")
_WORDS = ("checks", "reasons", "warnings", "assumptions", "days_read")


def _moves_with_row_order(study):
    """The exceptions that the manual names, as a pattern."""
    exceptions = [r"comparisons\..*\.(lower|upper)"]
    if "family" in study:
        exceptions.append(f".*({_BOUNDS})")
    if "user" not in study and ("shown" in study or "terminal" in study):
        exceptions.append(r".*\.(snips|wpdis)\..*stderr")
    return "|".join(exceptions)


def figures(document, prefix=""):
    """Every number and verdict of a result, under a name such as `candidates.first.estimates.ips.10.value`."""
    if isinstance(document, list):
        document = {_name(entry) or place: entry for place, entry in enumerate(document)}
    if isinstance(document, dict):
        parts = (figures(value, f"{prefix}{key}.") for key, value in document.items() if key not in _WORDS)
        return {name: value for part in parts for name, value in part.items()}
    name = prefix.removesuffix(".")
    return {name: document} if isinstance(document, int | float) or name.endswith(("verdict", "status")) else {}


def _name(entry):
    fields = [entry.get(field) for field in _NAMING_FIELDS] if isinstance(entry, dict) else []
    return ".".join(str(field) for field in fields if field is not None)


def differences(one, other, but=None, tolerance=ROUNDING):
    """A sentence about the figures that differ, if any do. A count of nothing may be left out."""
    differing = {}  # one example for all the caps or days of a figure
    for name in one | other:
        absent = 0 if re.search(r"\b(counts|notes)\.", name) else None
        a, b = one.get(name, absent), other.get(name, absent)
        are_numbers = isinstance(a, int | float) and isinstance(b, int | float)
        agree = math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) if are_numbers else a == b
        if not agree and not (but and re.fullmatch(but, name)):
            differing.setdefault(re.sub(r"\.[\d.-]+", ".", name), f"{name} is {a} against {b}")
    if differing:
        yield "; ".join(list(differing.values())[:4]) + (f"; and {len(differing) - 4} more" * (len(differing) > 4))


def matches_the_oracle(study, result):
    expected = oracle.study_figures(study)
    expected["counts.read"] = result["rows"] + sum(
        count for reason, count in result["counts"].items() if reason not in ("read", "evaluated")
    )
    if not study.last_day:
        written = sum(map(len, inseparable_rows(study, study.units)))
        yield from differences({"rows read": result["counts"]["read"]}, {"rows read": written})
    for policy in study.candidates:
        for name, member in policy.members().items():
            own = oracle.candidate_figures(study, member)
            if own and result["candidates"][name]["verdict"] == "invalid":
                yield f"{name} is invalid on sound logs: {result['candidates'][name]['reasons'][0]}"
            else:
                expected |= {f"candidates.{name}.{figure}": value for figure, value in own.items()}
    found = figures(result)
    tolerance = QUADRATURE if "marginal" in study else ROUNDING
    yield from differences({name: found.get(name) for name in expected}, expected, tolerance=tolerance)


def _evaluate(study, storage, folder, only=None):
    config, logs = store(study, storage, folder)
    config["candidates"] = {name: keys for name, keys in config["candidates"].items() if not only or name in only}
    with reading(folder, storage.batch_rows):
        return ope.evaluate(logs, config=write_config(config, folder), date=study.last_day).to_dict()


def _of_candidates(result, names):
    return figures({"candidates": {name: result["candidates"].get(name) for name in names}})


def same_rows_give_the_same_result(study, folder):
    one, other = (Storage.draw(study.random(f"storage {number}")) for number in (1, 2))
    first, second = _evaluate(study, one, folder / "one"), _evaluate(study, other, folder / "other")
    for storage, result in ((one, first), (other, second)):
        yield from (f"{storage} against the oracle: {fault}" for fault in matches_the_oracle(study, result))
    for fault in differences(figures(first), figures(second), but=_moves_with_row_order(study)):
        yield f"{one} against {other}: {fault}"

    if "second_candidate" in study:
        kept = [study.choose("kept", ["first", "second"]), "canary"]  # A canary wrote some of the logs, so it stays.
        kept += ["second"] * ("incumbent" in study)
        alone = _evaluate(study, other, folder / "alone", only=kept)
        pair = (_of_candidates(result, alone["candidates"]) for result in (alone, second))
        for fault in differences(*pair, but=f"{MOVES_WITH_OTHER_CANDIDATES}|{_moves_with_row_order(study)}"):
            yield f"{other}, alone against together: {fault}"


def nights_equal_a_fresh_evaluation(study, folder):
    living = LivingProject(study, folder)
    with reading(folder):
        for day in study.days[1:]:
            if found := list(_faults_of_a_night(living, day)):
                yield from (f"{fault}, after: {'; '.join(living.story)}" for fault in found)
                return


def _fresh(living, day):
    try:
        return ope.evaluate(config=living.folder / "ope.toml", date=day).to_dict()
    except ope.ConfigError:
        raise
    except ope.InputError:
        return None


def _faults_of_a_night(living, day):
    night, fresh = living.run_night(day), _fresh(living, day)
    verdicts = {name: candidate["verdict"] for name, candidate in night["candidates"].items()}
    if fresh is None:
        if set(verdicts.values()) != {"invalid"}:
            yield f"a night gives {verdicts} on logs that `evaluate` refuses"
        return

    # Only a night compares days with each other. Where that finds something it may withhold a verdict, and no more.
    failed = {check["check"] for check in night["checks"] if not check["passed"] and check["severity"] != "warning"}
    is_stricter = bool(failed - {check["check"] for check in fresh["checks"]})
    but = _moves_with_row_order(living.study) + r"|.*\.(verdict|more_days)" * is_stricter
    for fault in differences(figures(night), figures(fresh), but=but):
        yield f"a night against `evaluate`: {fault}"
    for name, verdict in verdicts.items():
        if verdict == "launch" and fresh["candidates"][name]["verdict"] != "launch":
            yield f"a night launches {name}, and `evaluate` does not"
        if not living.gate_answers(name, day):
            yield f"the gate has no verdict on {name} straight after its night"

    living.change(day)
    standing = [name for name in verdicts if name != "extra" and living.gate_answers(name, day)]
    if standing:
        now = _fresh(living, day) or {"candidates": {}}
        # A family's share of alpha follows from its members' correlation, so a change to it moves the others' bounds.
        but = MOVES_WITH_OTHER_CANDIDATES if "family" in living.study else None
        for fault in differences(_of_candidates(fresh, standing), _of_candidates(now, standing), but=but):
            yield f"the gate still answers, although {fault}"


def faults(study, *properties):
    found = []
    for holds in properties:
        with tempfile.TemporaryDirectory() as folder:
            try:
                found.extend(holds(study, Path(folder)))
            except ope.InputError as error:
                found.append(f"sound input is refused: {error}")
            except Exception:
                found.append(traceback.format_exc(limit=-4))
    return found
