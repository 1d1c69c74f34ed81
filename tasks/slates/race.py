"""Where a Plackett-Luce policy puts each item, by quadrature.

The draw is a race in which item i arrives after an exponential time of rate w_i, its odds (Yellott, 1977). So the
examination that it gets on average is

    the integral over t of  w_i exp(-w_i t) E[examination[the number of the others that have arrived by t]].

That number has a Poisson-binomial distribution. One recursion down the ranks and one back up give the expectation for
all items at once. Only the leaders go through those recursions: the items that have probably arrived by the time that
the slate is full. The rest are the tail, which allows three short cuts:

- The tail's arrivals are counted by the binomial distribution that has their mean and variance.
- A tail item is taken out of the count of all arrivals by a short power series in its chance of having arrived.
- What concerns a tail item is smooth in its odds, so it is worked out for a few probes, and interpolated.

With log t = v - exp(-v - 1) the integrand dies doubly exponentially at both ends, and the trapezoid rule in v
converges geometrically (Takahasi and Mori, 1974). docs/reference/rankings.md states the error.
"""

from functools import partial

import numpy as np

from ope._base import Floats, Ints
from ope.data.compiled import compiled

_WIDEST_GAP = 40.0  # between neighbouring log odds; a wider one changes a probability by under 1e-17
_NODES = 32  # of the quadrature, taken at a time; most slates need no more
_FIRST_NODE = -3.9
_UNFILLED = 1e-8  # The quadrature ends once the slate is so unlikely to have room left.
_LATE = 0.02  # The tail's best item is still waiting with this chance long after the slate is full.
_TERMS = 5  # of the power series
_PROBES = (1 - np.cos(np.linspace(0, np.pi, 7))) / 2  # Chebyshev's points, as shares of the tail's highest odds
_TO_POWERS = np.linalg.inv(np.vander(_PROBES, increasing=True))  # from values at the probes to a polynomial


def add_plackett_luce(ranked: Floats, temperatures: Floats, examination: Floats, line: Ints, seen: Floats) -> None:
    """Add the mean of examination[an item's position + shift] to `seen[line[slate, rank], shift]`.

    `ranked` holds each slate's scores, best first. An item whose line is negative is not wanted, and nor is a
    slate at temperature 0.
    """
    positions = len(examination)
    padded = np.pad(examination, (0, _TERMS))
    differences = np.array([np.diff(padded, order)[:positions] for order in range(_TERMS)])
    step = min(0.35, 1.25 / np.sqrt(positions))  # Later positions are sharper in time.
    _race(ranked, temperatures, differences, step, line, seen)


@partial(compiled, reorder=True)
def _race(ranked: Floats, temperatures: Floats, differences: Floats, step: float, line: Ints, seen: Floats) -> None:
    """Arrays end in the node, so that the processor takes several nodes at once. Row k + 1 of a count is for k."""
    positions, shifts, probes = differences.shape[1], seen.shape[1], len(_PROBES)
    crowd = 2 * positions + 24
    waiting, arriving = np.empty((2, crowd + probes, _NODES))  # the leaders, and then the probes
    counts = np.zeros((min(crowd, ranked.shape[1]) + 1, positions + 1, _NODES))
    ahead = np.zeros((positions + 1, _NODES))
    for slate in np.flatnonzero(temperatures):
        log_rates, tail = _leaders_and_tail(ranked[slate], temperatures[slate], crowd)
        leaders, has_tail = len(log_rates) - (len(tail) > 0), len(tail) > 0
        at_probes, by_probe = _spread_over_probes(tail), np.zeros((shifts, probes))
        tail_is_wanted = has_tail and line[slate, leaders : leaders + len(tail)].max() >= 0
        first_node, unfilled = _FIRST_NODE, 1.0
        while unfilled > _UNFILLED:
            _arrivals(log_rates, has_tail, first_node, step, waiting, arriving)
            if has_tail:
                _count_tail(at_probes, waiting[leaders:], counts[0])
            else:
                counts[0], counts[0, 1] = 0, 1
            _count_leaders(waiting[:leaders], counts)
            _add_leaders(waiting[:leaders], arriving, counts, differences[0], ahead, line[slate], seen)
            if tail_is_wanted:
                _add_probes(waiting[leaders:], arriving[leaders:], counts[leaders], differences, by_probe)
            first_node += step * _NODES
            unfilled = counts[leaders, 1 : 1 + min(positions, leaders + len(tail)), -1].sum()
        if tail_is_wanted:
            _interpolate(by_probe, tail, line[slate, leaders:], seen)


@compiled
def _leaders_and_tail(ranked: Floats, temperature: float, crowd: int) -> tuple[Floats, Floats]:
    """The log rates of the leaders and of the tail's best item; and the tail's odds, as shares of that item's.

    The tail begins with the first item that has a crowd of rivals: each better item counts as one, and each worse
    item as its share. All rates sum to 1.
    """
    available = np.count_nonzero(ranked > -np.inf)
    gaps, shares, rivals = np.zeros(available), np.ones(available), np.ones(available)
    for rank in range(available - 1, 0, -1):
        if ranked[rank] != ranked[rank - 1]:
            gaps[rank] = min((ranked[rank - 1] - ranked[rank]) / temperature, _WIDEST_GAP)
            shares[rank] = np.exp(-gaps[rank])
        rivals[rank - 1] += rivals[rank] * shares[rank]
    leaders = 0
    while leaders < available and leaders + rivals[leaders] < crowd:
        leaders += 1
    shares[leaders : leaders + 1] = 1
    return -gaps[: leaders + 1].cumsum() - np.log(rivals[:1].sum()), shares[leaders:].cumprod()


@partial(compiled, reorder=True)
def _spread_over_probes(tail: Floats) -> Floats:
    """How many items each probe stands for, so that a sum over the tail is a weighted sum over the probes."""
    items, power = np.zeros(len(_PROBES)), np.ones(len(tail))
    for degree in range(len(_PROBES)):
        total = 0.0
        for item in range(len(tail)):
            total += power[item]
            power[item] *= tail[item]
        for probe in range(len(_PROBES)):
            items[probe] += total * _TO_POWERS[degree, probe]
    return items


@partial(compiled, reorder=True)
def _arrivals(log_rates: Floats, has_tail: bool, first: float, step: float, waiting: Floats, arriving: Floats) -> None:
    """At some nodes, each item's chance of not having arrived, and of arriving within the node's width.

    A probe's chance of arriving is divided by its share of the odds, which may be 0.
    """
    leaders, nodes = len(log_rates) - has_tail, waiting.shape[1]
    times, widths, log_first = np.empty(nodes), np.empty(nodes), first - np.exp(-first - 1)
    for t in range(nodes):
        bend = np.exp(-(first + step * t) - 1)
        times[t], widths[t] = np.exp(first + step * t - bend - log_first), step * (1 + bend)
    for item in range(leaders + has_tail * len(_PROBES)):
        rate = np.exp(min(log_rates[min(item, leaders)] + log_first, 6.0))
        share = 1.0 if item < leaders else _PROBES[item - leaders]
        for t in range(nodes):
            hazard = min(rate * times[t], 200.0)
            waiting[item, t] = np.exp(-hazard * share)
            arriving[item, t] = widths[t] * hazard * waiting[item, t]


@partial(compiled, reorder=True)
def _count_tail(at_probes: Floats, waiting: Floats, count: Floats) -> None:
    nodes = count.shape[1]
    trials, odds = np.empty(nodes), np.empty(nodes)
    for t in range(nodes):
        mean = squares = 0.0
        for probe in range(len(at_probes)):
            arrived = 1 - waiting[probe, t]
            mean += at_probes[probe] * arrived
            squares += at_probes[probe] * arrived * arrived
        trials[t] = max(np.ceil(mean * mean / max(squares, 1e-9 * mean * mean, 1e-300) - 1e-3), 1.0)
        chance = min(max(mean / trials[t], 0.0), 0.999)
        count[1, t], odds[t] = np.exp(trials[t] * np.log1p(-chance)), chance / (1 - chance)
        if waiting[len(at_probes) - 1, t] < _LATE:  # The slate is full by now, and the probes would say little.
            count[1, t] = 0
    for k in range(1, len(count) - 1):
        for t in range(nodes):
            count[k + 1, t] = count[k, t] * odds[t] * (trials[t] - k + 1) * (1 / k)


@partial(compiled, reorder=True)
def _count_leaders(waiting: Floats, counts: Floats) -> None:
    """`counts[rank]` is the distribution of the arrivals among the tail and the leaders above that rank."""
    for rank in range(len(waiting)):
        for k in range(1, counts.shape[1]):
            for t in range(counts.shape[2]):
                wait = waiting[rank, t]
                counts[rank + 1, k, t] = counts[rank, k, t] * wait + counts[rank, k - 1, t] * (1 - wait)


@partial(compiled, reorder=True)
def _add_leaders(
    waiting: Floats, arriving: Floats, counts: Floats, examination: Floats, ahead: Floats, line: Ints, seen: Floats
) -> None:
    """`ahead[k]` is the mean of examination[k + the arrivals among the leaders below the rank]."""
    positions, nodes = len(examination), ahead.shape[1]
    mean = np.zeros(nodes)
    for k in range(positions):
        ahead[k] = examination[k]
    for rank in range(len(waiting) - 1, -1, -1):
        for shift in range(seen.shape[1] if line[rank] >= 0 else 0):
            for k in range(positions - shift):
                for t in range(nodes):
                    mean[t] += counts[rank, k + 1, t] * ahead[k + shift, t]
            total = 0.0
            for t in range(nodes):
                total += mean[t] * arriving[rank, t]
                mean[t] = 0
            seen[line[rank], shift] += total
        for k in range(positions):
            for t in range(nodes):
                wait = waiting[rank, t]
                ahead[k, t] = ahead[k, t] * wait + ahead[k + 1, t] * (1 - wait)


@partial(compiled, reorder=True)
def _add_probes(waiting: Floats, arriving: Floats, count: Floats, differences: Floats, by_probe: Floats) -> None:
    """Without an item that has arrived with chance p, a mean is the sum of (-p)^m times its m-th difference's mean."""
    (terms, positions), nodes = differences.shape, count.shape[1]
    means = np.empty((terms, nodes))
    for shift in range(len(by_probe)):
        means[:] = 0
        for term in range(terms):
            for k in range(positions - shift):
                difference = differences[term, k + shift]
                for t in range(nodes):
                    means[term, t] += count[k + 1, t] * difference
        for probe in range(by_probe.shape[1]):
            total = 0.0
            for t in range(nodes):
                series = 0.0
                for term in range(_TERMS - 1, -1, -1):
                    series = series * (waiting[probe, t] - 1) + means[term, t]
                total += series * arriving[probe, t]
            by_probe[shift, probe] += total


@partial(compiled, reorder=True)
def _interpolate(by_probe: Floats, tail: Floats, line: Ints, seen: Floats) -> None:
    coefficients = np.zeros(by_probe.shape)  # [shift, degree]
    for shift, degree, probe in np.ndindex(len(by_probe), len(_PROBES), len(_PROBES)):
        coefficients[shift, degree] += _TO_POWERS[degree, probe] * by_probe[shift, probe]
    for item in range(len(tail)):
        for shift in range(len(by_probe) if line[item] >= 0 else 0):
            value = 0.0
            for degree in range(len(_PROBES) - 1, -1, -1):
                value = value * tail[item] + coefficients[shift, degree]
            seen[line[item], shift] += max(value * tail[item], 0.0)
