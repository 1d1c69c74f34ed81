"""Runs one peer, in its own environment, on arrays that are already in memory: run_peer.py PEER ARRAYS REPEATS."""

import json
import resource
import sys
import time

import numpy as np


def obp(arrays, caps):
    from obp import ope

    suite = {("snips", None): ope.SelfNormalizedInverseProbabilityWeighting()}
    suite["sndr", None] = ope.SelfNormalizedDoublyRobust()
    for cap in (None, *caps):
        suite["ips", cap] = ope.InverseProbabilityWeighting(lambda_=cap or np.inf)
        suite["dr", cap] = ope.DoublyRobust(lambda_=cap or np.inf)
    given = {"reward": arrays["reward"], "action": arrays["action"], "pscore": arrays["propensity"]}
    given["estimated_rewards_by_reg_model"] = arrays["q"][:, :, None]
    return lambda policy: {
        key: estimator.estimate_policy_value(action_dist=policy[:, :, None], **given)
        for key, estimator in suite.items()
    }


def skdr(arrays, caps):
    from skdr_eval.core import dr_value_with_clip

    taken = arrays["q"][np.arange(len(arrays["action"])), arrays["action"]]
    available = np.ones(arrays["q"].shape)

    def run(policy):
        grid = dr_value_with_clip(
            arrays["logger"], policy, arrays["reward"], taken, arrays["action"], available, (*caps, np.inf)
        )["DR"].grid
        # It takes one prediction a row, which stands for every action; the caller compares like with like.
        return {
            (name, cap): value
            for name in ("dr", "sndr")
            for cap, value in zip((*caps, None), grid[f"V_{name.upper()}"], strict=True)
        }

    return run


def scope_rl(arrays, _caps):
    from scope_rl.ope import discrete

    suite = {
        "dm": discrete.DirectMethod(),
        "ips": discrete.TrajectoryWiseImportanceSampling(),
        "pdis": discrete.PerDecisionImportanceSampling(),
        "dr": discrete.DoublyRobust(),
        "snips": discrete.SelfNormalizedTIS(),
        "wpdis": discrete.SelfNormalizedPDIS(),
        "sndr": discrete.SelfNormalizedDR(),
    }
    given = {"reward": arrays["reward"], "action": arrays["action"], "pscore": arrays["propensity"]}
    given |= {"state_action_value_prediction": arrays["q"], "step_per_trajectory": 50}

    def run(policy):
        for estimator in suite.values():
            estimator.estimate_interval(evaluation_policy_action_dist=policy, random_state=0, **given)
        return {
            (name, None): estimator.estimate_policy_value(evaluation_policy_action_dist=policy, **given)
            for name, estimator in suite.items()
        }

    return run


if __name__ == "__main__":
    peer, path, repeats = sys.argv[1:]
    arrays = dict(np.load(path))
    run, seconds = {"obp": obp, "skdr": skdr, "scope_rl": scope_rl}[peer](arrays, arrays["caps"].tolist()), []
    for _ in range(int(repeats)):
        start = time.perf_counter()
        figures = [run(policy) for policy in arrays["policies"]]
        seconds.append(time.perf_counter() - start)
    values = [[str(j), *key, float(value)] for j, each in enumerate(figures) for key, value in each.items()]
    print(json.dumps([min(seconds), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000, values]))
