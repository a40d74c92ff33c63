"""Cox's partial likelihood in symbols. Its script finds the risk sets from y."""

from polarfit.penalties.arrays import Array
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import ONE, OPEN, Formula, Notation, say
from polarfit.penalties.sets.symbolic.pieces import PADDING
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols

_LOG_SUM = Notation("log(1'exp({0}))", r"\log\left(\mathbf{{1}}^\top \exp({0})\right)", "cp.log_sum_exp({0})")
_ENTROPY = Notation("{0:a}'log({0})", r"{0:a}^\top \log({0})", "(-cp.sum(cp.entr({0})))", OPEN)
_EFRON = [
    "tied = at_risk[:, events] & (time[events] == time[events, None])",
    "m = tied @ d[events] / tied.sum(axis=1)",
    "risk[:, events] *= 1 - tied * (np.tril(tied, -1).sum(axis=1) / tied.sum(axis=1))[:, None]",
]


def _preamble(weights: Formula, late_entry: bool, strata: Formula | None, efron: bool) -> list[str]:
    at_risk = ["(time >= time[events, None])"]
    at_risk += ["(start < time[events, None])"] * late_entry + [f"({weights} > 0)"] * (weights is not ONE)
    at_risk += [f"({strata} == {strata}[events, None])"] * (strata is not None)
    lines = [
        f"{'start, ' * late_entry}time, status = np.asarray(y, dtype=float).T",
        'assert np.isin(status, (0, 1)).all(), "the status must be the last column of y"',
        "d = status" if weights is ONE else f"d = {weights} * status",
        "events = np.flatnonzero(d)",
        f"at_risk = {' & '.join(at_risk)}",
        "R = [np.flatnonzero(row) for row in at_risk]",
    ]
    if weights is ONE and not efron:
        return lines
    shares = "ell = [np.log(row[g]) for row, g in zip(risk, R)]"
    return [
        *lines,
        f"risk = at_risk * {'1.0' if weights is ONE else weights}",
        *(_EFRON if efron else ["m = d[events]"]),
        shares,
    ]


def cox_piece(at: LossSymbols, late_entry: bool, strata: Array | None, efron: bool) -> LossPiece:
    board, weighted = at.board, "weight times " * at.is_weighted
    R = board.symbol(
        "R", say("for each event, the rows at risk at its time" + " in its stratum" * (strata is not None))
    )
    d = board.symbol("d", say(f"the {weighted}status, which is 1 for an event and 0 if censored"))
    p = nt.of_group(board.family("P", R, say("for each event, a distribution over the rows at risk")))
    scores, mass, cost = nt.in_group(at.eta), ONE, _ENTROPY(p)
    if at.is_weighted or efron:
        shares = "the log weights of the rows at risk"
        if efron:
            shares += ". Efron's rule multiplies those of k tied events by 1, 1 - 1/k, and so on down to 1/k"
        logs = nt.of_group(board.symbol("ell", say(f"for each event, {shares}")))
        mass = nt.of_group(board.symbol("m", say("the weight of each event" + ", averaged over ties" * efron)))
        scores, cost = scores + logs, cost - nt.dot(logs, p)
    board.remark(PADDING)

    def residual(distribution: Formula) -> Formula:
        return nt.equal(at.r, d - nt.sum_over_groups(mass * nt.spread(distribution, at.n), R))

    codes = None if strata is None else board.data("strata", strata, say("the stratum of each row"))
    return LossPiece(
        nt.sum_over_groups(mass * _LOG_SUM(scores), R) - nt.dot(d, at.eta),
        -nt.sum_over_groups(mass * cost, R),
        [residual(nt.exp(scores - _LOG_SUM(scores)))],
        [residual(p), *(nt.for_each_group(need, R) for need in (nt.at_least(p, 0), nt.equal(nt.sum_of(p), 1)))],
        recovery=[nt.for_each_group(nt.equal(scores - _LOG_SUM(scores), nt.log(p)), R)],
        response=say(f"the columns {'start, stop' if late_entry else 'time'} and status"),
        preamble=_preamble(at.weights, late_entry, codes, efron),
    )
