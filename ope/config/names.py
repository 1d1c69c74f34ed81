"""The usual names of columns, by their role. `ope init` proposes from them, and every pass watches for them.

They cover RLlib, ReAgent, d3rlpy, Open Bandit Pipeline, Eppo, KuaiRand and Vowpal Wabbit. Each pattern matches a whole
name in snake case, and the likeliest comes first.
"""

import re
from collections.abc import Iterable

Names = tuple[str, ...]

_PEOPLE = "user|customer|visitor|member|account|patient|subject|player|person|entity|subscriber|viewer|shopper|student"
USER = (
    rf"({_PEOPLE})_?(id|uuid|guid|key|hash)|uid",
    r"user|customer|visitor|patient|subject|user_?name|user_pseudo_id",
    rf".*_({_PEOPLE})_?id",
    r"(client|device|cookie|anonymous|distinct|household)_?id",
    r"session(_?id)?",
)
ID = (r"(event|decision)_?(id|uuid)", r"(request|req|impression|assignment)_?(id|uuid)", r"uuid|id")
TIME = (r"(.*_)?(time_?stamp|ts|datetime|time)(_[mun]?s|_utc)?", r".*_at|(.*_)?(date|day|dt)")

EPISODE = (r"(episode|eps|ep|trajectory|traj|mdp|rollout)_?(id|index|idx)|episode|trajectory",)
STEP = (r"(time_?)?step(_?(id|index|idx|number|num))?|t|turn", r"(sequence|seq)_?(number|num)(_ordinal)?")
TERMINAL = (r"(is_)?(terminal|terminated|done)s?|is_last|episode_(end|terminals?)",)
CUT_SHORT = (r"(is_)?(timeout|truncated|truncation)s?",)
SLATE = (r"(slate|ranking)(_?id)?",)
POSITION = (r"(.*_)?(position|pos|rank|slot)(_?(id|index|idx))?",)
# These name a slate or an episode only if their rows are numbered one after another.
GROUP = (r"(request|req|query|search|impression|page_?view|list|session)(_?id)?|qid", r".*_(id|uuid)")

SHOWN = (r"(items?_)?(shown|displayed|served|ranked|recommended)(_items?|_ids?|_item_ids)?|slate|ranking|impressions",)
OFFERED = (r"(.*_)?(offered|candidates?|eligible|pool|available|retrieved|possible)(_.*)?", r"a|items|item_ids|actions")
PRODUCTION = (r"(.*_)?(production|prod|logging|logger|logged|live|control|current|behaviou?r|baseline|old)(_.*)?",)
SCORES = (r"(.*_)?(scores?|logits?)(_.*)?",)

_PROBABILITY = r"(log_?)?(p|probs?|probability|propensity(_score)?|pscore)(_log)?"
_LOGGED = (
    r"(action|logging|logger|logged|behaviou?r|production|prod|assignment|selection|sampling|arm|treatment|policy)"
)
_NEW = r"(target|candidate|new|evaluation|eval|challenger|shadow|v\d+)"
PROBABILITIES = (r"(.*_)?(p|probs|probabilities)",)  # a list, with one for each action
PROPENSITY = (
    rf"({_LOGGED}_)*(log_?)?(propensity(_score)?|propensities|pscore)(_log)?",
    rf"({_LOGGED}_)*{_PROBABILITY}(_{_LOGGED})*|pi_(b|0)|pscore_.*",
)
TARGET = (
    r"(target|candidate)(?!.*_(score|rate|ratio|share|pct|ctr|cvr|cpa|id|rank|quality)s?$)(_.*)?|pi(_e|_new)?",
    rf"{_NEW}_(policy_)?(action_)?({_PROBABILITY}(_.*)?|policy)|({_PROBABILITY}|pi|policy)_{_NEW}(_.*)?",
)
DROP_PROBABILITY = (r"p_?drop|drop_prob\w*",)
ACTION = (
    r"(logged_|chosen_)?(actions?|arm|treatment|variant|variation)(_id|_key)?",
    r"(item|product|ad|article|offer|video)(_id)?|a",
)
ARM = (r"segment|group|bucket|cell",)  # an action only where the logs look like an A/B test
ACTION_COUNT = (r"(n_|num_)?actions",)
REWARD = (
    r"rewards?",
    r"(slate_|is_|has_)?(click|visit|conver|purchase|order|bought|revenue|spend|outcome|success)(s|ed|ted|sions?|d)?|y|r",
    r"reward_.*|(is_)?like[sd]?|long_view|(play|watch|dwell)_time(_m?s)?",
)
COST = (r"cost|loss|latency(_ms)?",)


def snake(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def matching(names: Names, columns: Iterable[str]) -> list[str]:
    """The columns that have one of these names, the likeliest first."""
    spelled = {column: snake(column) for column in columns}
    return list(dict.fromkeys(c for pattern in names for c, name in spelled.items() if re.fullmatch(pattern, name)))
