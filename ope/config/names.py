"""The usual names of columns, by their role. `ope init` proposes from them, and every pass watches for them.

They cover RLlib, ReAgent, d3rlpy, Open Bandit Pipeline, Eppo, KuaiRand and Vowpal Wabbit. Each pattern matches a whole
name in snake case, and the likeliest comes first.
"""

import re
from collections.abc import Iterable

Names = tuple[str, ...]

_PEOPLE = (
    "user|usr|customer|cust|visitor|member|account|acct|patient|subject|participant|player|person|entity|subscriber|"
    "viewer|listener|reader|shopper|buyer|guest|rider|driver|recipient|student|learner|applicant|borrower|profile"
)
_ID = "_?(id|uuid|guid|key|hash)(_hash(ed)?)?"
USER = (
    rf"user{_ID}|uid",
    rf"(customer|visitor|member|patient|subject|participant){_ID}",
    rf"({_PEOPLE}){_ID}",
    r"(hashed_)?(user|usr|customer|visitor|member|patient|subject|participant)|user_?name|user_pseudo_id",
    rf".*_({_PEOPLE})_?id",
    r"(client|device|cookie|anonymous|distinct|household)_?id|(hashed_|user_)?email(_address|_hash)?",
    r"session(_?id)?",
)
# The others may also name a category: an e-mail's subject, or the client that a user runs.
SURELY_USER = (*USER[:2], r".*_user_?id")
PERSON = USER[:3]  # A session or a device may change within an episode, but a person does not.
ID = (r"(event|decision)_?(id|uuid)", r"(request|req|impression|assignment)_?(id|uuid)", r"uuid|id")
TIME = (r"(.*_)?(time_?stamp|ts|datetime|time)(_[mun]?s|_utc)?", r".*_at|(.*_)?(date|day|dt)")

EPISODE = (r"(episode|eps|ep|trajectory|traj|mdp|rollout)_?(id|index|idx)|episode|trajectory",)
STEP = (r"((time_?)?step|turn)(_?(id|index|idx|number|num))?|t", r"(sequence|seq)_?(number|num)(_ordinal)?")
TERMINAL = (r"(is_)?(terminal|terminated|termination|done)s?|is_last|episode_(end|terminals?)",)
CUT_SHORT = (r"(is_)?(timeout|truncated|truncation)s?",)
SLATE = (r"slate|(slate|ranking)_?id",)
POSITION = (r"(.*_)?(position|pos|rank|slot)(_?(id|index|idx))?", r"(display|item|result)_(order|index|idx)")
# These name a slate or an episode only if their rows follow one another.
REQUEST = (r"(request|req|search|impression|page_?view|list|feed|auction)_?(id|uuid)",)
GROUP = (*REQUEST, r"request|req|search|impression|page_?view|list|ranking|(query|session)(_?id)?|qid", r".*_(id|uuid)")

SHOWN = (r"(items?_)?(shown|displayed|served|ranked|recommended)(_items?|_ids?|_item_ids)?|slate|ranking|impressions",)
OFFERED = (r"(.*_)?(offered|candidates?|eligible|pool|available|retrieved|possible)(_.*)?", r"a|items|item_ids|actions")
PRODUCTION = (
    r"(.*_)?(production|prod|logging|logger|logged|live|control|current|behaviou?r|baseline|old)(_.*)?",
    r"p|scores|logits",
)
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
SURELY_TARGET = (
    r"(target|candidate)(_?(v?\d+|[a-z]))?|pi(_e|_new)?",
    rf"{_NEW}_(policy_)?(action_)?({_PROBABILITY}(_.*)?|policy)|({_PROBABILITY}|pi|policy)_{_NEW}(_.*)?",
)
TARGET = (*SURELY_TARGET, r"(target|candidate)_(?!(.*_)?(score|rate|ratio|share|pct|ctr|cvr|cpa|id|rank|quality)s?$).*")
DROP_PROBABILITY = (r"p_?drop|drop_prob\w*",)
ACTION = (
    r"(logged_|chosen_)?(actions?|arm|treatment|variant|variation)(_id|_key)?",
    r"(item|product|ad|article|offer|video)(_id)?|a",
)
ITEM_SHOWN = (r"(shown|chosen|served|recommended)(_item)?(_id)?",)
ARM = (r"segment|group|bucket|cell",)  # an action only where the logs look like an A/B test
TREATMENT = (ACTION[0], r"(is_)?treat(ed|ment)?(_flag|_group)?|w", *ARM)  # of two arms, in an uplift table
ACTION_COUNT = (r"(n_|num_)?actions",)
REWARD = (
    r"rewards?",
    r"(slate_|is_|has_)?(click|visit|conver|purchase|order|bought|revenue|spend|outcome|success)(s|ed|ted|sions?|d)?|y|r",
    r"reward_.*|(is_)?like[sd]?|long_view|(play|watch|dwell)_time(_m?s)?",
)
COST = (r"cost|loss|latency(_ms)?",)
# What the action brings about, and so is never the unit that was randomised.
OUTCOME = (
    r"(.*_)?(latency|duration|elapsed|dwell|(play|watch|view|read|load|response)_(time|seconds)|price|paid|amount|cost"
    r"|revenue|spend|reward|score)(_(time|[mun]?s|secs?|seconds|millis|micros|cents|usd|eur))*",
    r"(next|new)_(state|obs|observation)",
)

# These leave no doubt of the role, so `ope init` proposes such a column even where its values do not fit.
SURELY_PROPENSITY = (PROPENSITY[0], rf"({_LOGGED}_)*(log_?)?(probs?|probability)(_log)?(_{_LOGGED})*")
SURELY_REWARD = (REWARD[0], r"clicks?|clicked|conversions?|converted|revenue")
SURELY_TIME = (r"(event_|decision_|request_)?(time_?stamp|ts|datetime)|(event|decision|request)_time",)
LOGARITHM = (r"(.*_)?log(_.*|p|probs?|probability|propensity)?",)


def snake(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def matching(names: Names, columns: Iterable[str]) -> list[str]:
    """The columns that have one of these names, the likeliest first."""
    spelled = {column: snake(column) for column in columns}
    return list(dict.fromkeys(c for pattern in names for c, name in spelled.items() if re.fullmatch(pattern, name)))
