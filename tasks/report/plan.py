"""A plan in words, in the terminal and as a page."""

from collections.abc import Iterator

from ope.formatting import ABSENT, about, counted, figure, one_line, percent
from ope.planning.plan import YEAR, CandidatePlan, Cost, Option, Plan
from ope.tasks.report import tables, templates, terminal, wording
from ope.tasks.report.tables import Cell


def scope(plan: Plan) -> str:
    lift = plan.lift if isinstance(plan.lift, str) else figure(plan.lift)
    change = f"a {'rise' if plan.goal == 'maximize' else 'fall'} of {lift} in {wording.words(plan.reward)}"
    against = f" against {plan.incumbent}" if plan.incumbent else ""
    looks = "one look" if plan.looks == 1 else f"{plan.looks} looks"
    window = f", in a window of {counted(plan.window_days, 'day')}" if plan.window_days else ""
    return (
        f"What it takes for {change}{against} to launch {percent(plan.power)} of the time, "
        f"with false launches at {percent(plan.alpha)} over {looks}{window}."
    )


def costs(plan: Plan) -> str:
    reward = wording.words(plan.reward)
    if plan.goal == "maximize":
        meaning = f"A cost is the total of {reward} that is given up, and a negative one is a gain."
    else:
        meaning = f"A cost is the total of {reward} that is added, and a negative one is a saving."
    delay = f" Days include {figure(plan.delay_days, digits=2)} of waiting for rewards." if plan.delay_days else ""
    exploring = ""
    if any(option.kind == "explore" for candidate in plan.candidates.values() for option in candidate.options):
        exploring = " Exploration changes production itself, so it is proposed only if you name its rates."
    return f"{meaning} Rows and days count from the change, but today's include the present ones.{delay}{exploring}"


def contenders(plan: Plan) -> dict[str, CandidatePlan]:
    return {name: candidate for name, candidate in plan.candidates.items() if name != plan.incumbent}


def lines(candidate: CandidatePlan) -> Iterator[str]:
    yield candidate.explanation
    if candidate.next_step:
        yield f"Next: {candidate.next_step}"


def options(candidate: CandidatePlan) -> tables.Rows:
    guardrails = dict.fromkeys(name for option in candidate.options for name in option.guardrails)
    for option in candidate.options:
        note = Cell("proposed", tone="good") if option == candidate.proposed else Cell("")
        if option.within_a_year and option.fits_window is False:
            note = Cell(f"{note.text}, in a longer window" if note.text else "longer window", tone=note.tone or "hold")
        shown = option if option.within_a_year else Option(kind=option.kind)
        yield {
            "Option": option.label,
            "Rows": "never" if option.rows is None else about(option.rows),
            "Days": f"over {YEAR}" if (option.days or 0) > YEAR else figure(option.days),
            "Expected cost": _rounded(shown.cost),
            "Share of total": percent(shown.cost_share, digits=2),
            "Cost at worst": _rounded(shown.worst_cost),
            **{f"Cost in {wording.words(name)}": _guardrail(shown.guardrails.get(name)) for name in guardrails},
            "Note": note,
        }


def _rounded(cost: float | None) -> str:
    return ABSENT if cost is None else about(cost, 2)


def _guardrail(cost: Cost | None) -> str:
    if not cost:
        return ABSENT
    return f"{_rounded(cost.cost)} (at worst {_rounded(cost.worst_cost)})" if cost.worst_cost else _rounded(cost.cost)


def overview(plan: Plan) -> Iterator[str]:
    yield one_line(f"{plan.name}: {scope(plan)}")
    for name, candidate in contenders(plan).items():
        yield one_line(f"  {name}: {' '.join(lines(candidate))}")


def show(plan: Plan) -> None:
    out = terminal.console()
    out.print(one_line(f"{plan.name}: {scope(plan)}"))
    for name, candidate in contenders(plan).items():
        out.print(terminal.paragraph(candidate.verdict, name, lines(candidate)))
        if rows := tables.filled(options(candidate)):
            table = terminal.table(*rows[0])
            for row in rows:
                table.add_row(*(cell.text for cell in row.values()))
            out.print("", table, soft_wrap=False)
    out.print(f"\n{one_line(costs(plan))}")


def render(plan: Plan) -> str:
    from ope.tasks.report import forest  # Only the page needs Matplotlib.

    page = templates().get_template("plan.html.jinja")
    return page.render(
        plan=plan,
        candidates=contenders(plan),
        scope=scope,
        costs=costs,
        lines=lines,
        options=options,
        options_chart=forest.options,
    )
