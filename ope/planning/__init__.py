"""What it would take to reach a verdict: more of today's logs, more exploration, a canary or an A/B test.

`plan.py` is the answer as it is returned, and `planner.py` assembles it for every candidate. The figures and the advice
come from `ope/gate/options.py`, which a hold quotes too.
"""
