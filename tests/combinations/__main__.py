"""Check many random studies, and print the seed and the faults of each that fails."""

import argparse
import sys
import warnings

from tests.combinations.properties import faults, nights_equal_a_fresh_evaluation, same_rows_give_the_same_result
from tests.combinations.study import FEATURES, Study


def faults_of(study, nights_every):
    found = faults(study, same_rows_give_the_same_result)
    if not found and nights_every and study.seed % nights_every == 0:
        return faults(study, nights_equal_a_fresh_evaluation)
    return found


def shrunk(study, without, nights_every):
    """The study without each feature that it fails without."""
    for feature in reversed(study.features):
        smaller = Study(study.seed, [*without, feature])
        if feature not in smaller and faults_of(smaller, nights_every):
            study, without = smaller, [*without, feature]
    return study


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.combinations", description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=3000, help="how many seeds")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="kinds, features or forms to insist on")
    parser.add_argument("--without", nargs="+", default=[], choices=FEATURES, metavar="FEATURE", help="turn these off")
    parser.add_argument("--nights-every", type=int, default=5, metavar="N", help="seeds between nights; 0 for none")
    parser.add_argument("--shrink", action="store_true", help="drop the features that a failure does not need")
    parser.add_argument("--show", type=int, default=3, metavar="N", help="faults to print for each seed")
    options = parser.parse_args()

    warnings.filterwarnings("ignore", ".*Add type hints")  # MLflow's advice, for each model that a study registers
    checked = failed = 0
    for seed in range(options.first, options.first + options.count):
        study = Study(seed, options.without)
        if not set(options.only) <= study.words():
            continue
        checked += 1
        if found := faults_of(study, options.nights_every):
            failed += 1
            if options.shrink:
                study = shrunk(study, options.without, options.nights_every)
                found = faults_of(study, options.nights_every)
            print(f"seed {seed}: {study}", *found[: options.show], sep="\n    ", flush=True)
    print(f"{failed} of {checked} studies failed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
