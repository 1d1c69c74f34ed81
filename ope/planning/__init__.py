"""What it would take to reach a verdict: more of today's logs, more exploration, a canary or an A/B test."""
