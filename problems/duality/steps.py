"""The words around the formulas: what a teacher would say at each step."""

from collections.abc import Sequence

from polarfit.penalties.sets.display import LONGEST_LIST, listing
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import (
    ONE,
    ZERO,
    Formula,
    Notation,
    Symbol,
    say,
    symbols_in,
    variables_in,
)
from polarfit.penalties.sets.symbolic.layout import (
    Block,
    Display,
    commas,
    display,
    legend,
    over,
    under,
    words,
    written_penalty,
    written_set,
)
from polarfit.penalties.sets.symbolic.pieces import PARTIAL_SUMS
from polarfit.problems.duality.model import LAM, Model, Optimization, Part

_K, _L, _EQUALS = nt.shown("K"), nt.shown("L"), nt.shown("=")
_MINUS_INFINITY = nt.shown("-inf", r"-\infty")
_LAMBDA_MAX = nt.shown("lambda_max", r"\lambda_{\max}")
_SCALED_SET = nt.shown("lam K", r"\lambda K")
_SUPPORT = Notation("h_K({0})", "h_K({0})", "")
_ROW_SPACE = (
    nt.shown("u = X'r", r"u = X^\top r"),
    nt.shown("(u - X'y)' pinv(X'X) (u - X'y)", r"(u - X^\top y)^\top (X^\top X)^+ (u - X^\top y)"),
    _SCALED_SET,
    nt.shown("X"),
)


def _stated(action: str, problem: Optimization) -> Display:
    rows = [(over(action, variables_in(problem.formulas)), problem.objective)]
    return Display(
        [*rows, *under(words("subject to"), problem.constraints), *under(words("where"), problem.definitions)]
    )


def _is_projection(model: Model) -> bool:
    plain = not (model.at.is_weighted or model.further or model.gains)
    return model.problem.loss.is_quadratic and plain


def _without_residual(model: Model) -> tuple[Formula, Optimization] | None:
    """Where a projection's constraints give r outright: that formula, and the least squares problem that is left."""
    at, needs = model.at, model.dual.constraints
    link = next((need for need in needs if need.notation == nt.equal and need.arguments[0] is at.r), None)
    if link is None or not _is_projection(model) or not variables_in([residual := link.arguments[1]]):
        return None
    rest = [need.replaced({at.r: residual}) for need in needs if need is not link]
    return residual, Optimization(0.5 * nt.squared_norm(at.y - residual), rest)


def _notation(model: Model) -> list[Block]:
    problem, at, labels = model.problem, model.at, model.problem.axes.variables
    design = say(f"{{}}: the design, with {problem.n} rows and {problem.p} columns.", nt.shown("X"))
    if model.X is None:
        design = say(f"The design is the identity, so there is a coefficient for each of the {problem.n} rows.")
    found: list[Block] = [design]
    if labels is not None:
        found.append(say("Its columns, from position 0, are {}.", nt.label(listing(labels.tolist(), str, ", "))))
    if problem.program.summarizes:
        found.append(say("These rows stand in for the observations, and have the same sums of products."))
    found.append(say(f"{{}}: {model.loss.response.words}.", at.y, *model.loss.response.formulas))
    if at.outputs:
        meaning = "{}: the coefficients, with a column for each output. {} lists them row by row, and {} adds up the "
        found.append(say(meaning + "products of matching entries.", model.b, at.flat(model.b), at.inner(at.y, at.r)))
    symbols = symbols_in([*model.primal.formulas, *model.dual.formulas])
    return [*found, *legend(symbols), *model.board.remarks.values()]


def primal(model: Model) -> list[Block]:
    return [_stated("minimize", model.primal), *_notation(model)]


def the_set(model: Model) -> list[Block]:
    b, u = model.argument, nt.shown("u")
    maximum = Notation("{0} = max of {1} over u in K", r"{0} = \max_{{u \in K}} {1}", "")(_SUPPORT(b), nt.dot(u, b))
    found: list[Block] = [
        say("The penalty is {} times the support function of a convex set, {}. Here:", LAM, maximum),
        written_set(model.splitting, model.point, {LAM: ONE}),
        written_penalty(b, model.splitting.joined()),
    ]
    if model.penalized is not model.b:
        found.append(say("In this problem its argument is {}.", model.penalized))
    return found


def lagrangian(model: Model) -> list[Block]:
    at, parts = model.at, [*model.penalty_parts, *model.further]
    pairs = [(at.eta, model.predictor, at.r), *((part.copy, part.argument, part.multiplier) for part in parts)]
    priced = Notation("{0} = {1},  with the multiplier {2}", r"{0} = {1}, \quad \text{{with the multiplier }} {2}", "")
    domain = [*model.loss.domain, *(need for part in parts for need in part.domain)]
    return [
        say("Give each term a variable of its own, tied to {} by an equation:", model.b),
        display(*(priced(*pair) for pair in pairs)),
        say("The Lagrangian drops these equations, and charges for breaking them:"),
        Display([(nt.shown("L ="), model.lagrangian), *under(words("subject to"), domain)]),
        say(
            "Where the equations hold, {} is the primal objective. So for any multipliers, the least {} over all "
            "the other variables is a lower bound on the optimum. That is weak duality.",
            _L,
            _L,
        ),
    ]


def _least(variables: Sequence[Formula], cost: Formula, domain: Sequence[Formula], result: Optimization) -> Display:
    """A minimum, and the conditions under which it is finite."""
    rows = [(over("min", variables), cost), *under(words("subject to"), domain)]
    own = [symbol for symbol in variables_in(result.formulas) if symbol not in variables_in([cost])]
    is_greatest = any(symbol in own for symbol in variables_in([result.objective]))
    lead = Notation("= {0}", "= {0}", "")(over("max", own)) if is_greatest else _EQUALS
    condition = words("subject to" if is_greatest else "if")
    rows += [(lead, result.objective), *under(condition, result.constraints)]
    if own and not is_greatest:
        rows.append((words("for some"), commas(own)))
    return Display([*rows, *under(words("where"), result.definitions)])


def _minimized(part: Part) -> Display:
    cost = part.cost - nt.dot(part.multiplier, part.copy)
    own = [symbol for symbol in variables_in([part.cost, *part.domain]) if symbol is not part.copy]
    return _least([part.copy, *own], cost, part.domain, Optimization(part.gain, part.membership))


def minimizations(model: Model) -> list[Block]:
    at, loss, parts = model.at, model.loss, model.penalty_parts
    conjugate = Optimization(loss.conjugate, [*loss.membership, *model.absent], loss.definitions)
    own = variables_in([loss.value, *loss.domain])
    found: list[Block] = [
        say(
            "Each variable has its own terms of {}, so they are minimized one by one. Wherever a condition below "
            "fails, the minimum is {}. The loss gives minus its conjugate at {}:",
            _L,
            _MINUS_INFINITY,
            -at.r,
        ),
        _least([at.eta, *own], loss.value + at.inner(at.r, at.eta), loss.domain, conjugate),
    ]
    if loss.recovery:
        found += [say("The minimum is where the gradient is 0, at:"), display(*loss.recovery)]
    found += [
        say(
            "A term of the penalty is the greatest {} over its set. If the multiplier is in {} times that set, the "
            "difference below is never negative, and is 0 at {}. If not, it is negative somewhere, and falls without "
            "bound along that ray:",
            nt.dot(parts[0].multiplier, parts[0].copy),
            LAM,
            nt.equal(parts[0].copy, 0),
        ),
        *map(_minimized, parts[:LONGEST_LIST]),
    ]
    if len(parts) > LONGEST_LIST:
        found.append(say(f"The other {len(parts) - LONGEST_LIST} terms go the same way."))
    if model.further:
        found += [say("The other terms give:"), *map(_minimized, model.further)]
    found += [
        say("What is left is linear in {}, and is bounded below only if its slope is 0:", model.b),
        display(*model.stationarity, *model.balance),
    ]
    if model.centring:
        found += [say("The same holds for the intercept {}:", model.b0), display(*model.centring)]
    if (constant := sum(model.gains, ZERO)) is not ZERO:
        found += [say("That leaves the constant:"), display(constant)]
    return found


def dual(model: Model) -> list[Block]:
    found: list[Block] = [say("The dual seeks the best of these lower bounds:"), _stated("maximize", model.dual)]
    if _is_projection(model):
        found.append(say("So {} is the projection of {} on the set of feasible residuals.", model.at.r, model.at.y))
        if model.X and model.penalized is model.b and not model.centring:
            found.append(say("In terms of {}, it minimizes {} over {} within the row space of {}.", *_ROW_SPACE))
    if reduced := _without_residual(model):
        lead = say("Putting in {} and dropping the constant leaves:", nt.equal(model.at.r, reduced[0]))
        found += [lead, _stated("minimize", reduced[1])]
    if model.loss.definitions:
        mean = model.loss.definitions[0].arguments[0]
        found.append(say("Here {} stands for a fitted value, and {}.", mean, nt.shown("0 log(0) = 0", r"0 \log 0 = 0")))
    closing = "At a solution the two objectives are equal (strong duality), which each certified fit confirms."
    return [*found, say(closing)]


def recovery(model: Model) -> list[Block]:
    at, fit = model.at, nt.equal(model.predictor, model.at.eta)
    found: list[Block] = [say("The solution minimizes {} at the optimal multipliers.", _L)]
    if model.loss.recovery:
        rows = [*under(None, model.loss.recovery), *under(words("where"), model.loss.definitions)]
        found += [say("The minimizer over {} gives the fit:", at.eta), Display(rows)]
    else:
        found.append(say("The conditions on the residual in the next step say what {} implies for {}.", at.r, at.eta))
    if model.problem.program.ridge:
        ridge = model.further[-1]
        return [*found, say("The ridge gives the coefficients outright, by {}.", *ridge.at_argument(ridge.tight))]
    if not model.problem.loss.is_strictly_convex or model.absent or not model.loss.recovery:
        opening = "That can leave {1} partly open. Take coefficients with {0} that also meet the"
    elif model.X is None and model.b0 is ZERO:
        if reduced := _without_residual(model):
            fit = nt.equal(model.b, at.y - reduced[0])
        return [*found, say("Then {} gives the coefficients.", fit)]
    else:
        opening = "Then solve {0} for the coefficients. If that has many solutions, take one that meets the"
    slack = "conditions of the next step: a dual constraint that is slack forces its term of the penalty to 0."
    return [*found, say(f"{opening} {slack}", fit, at.eta)]


def conditions(model: Model) -> list[Block]:
    at = model.at
    rows = [row for kind, formulas in model.conditions.items() for row in under(words(kind), formulas)]
    return [
        say(
            "A point is optimal when, for some value of the other variables, with {}:",
            nt.equal(at.eta, model.predictor),
        ),
        Display(rows),
        say(
            "For the penalty these say that {} is a point of {} whose product with {} is greatest. In other words it "
            "is {} times a subgradient of the penalty.",
            model.force,
            _SCALED_SET,
            model.penalized,
            LAM,
        ),
    ]


def lambda_max(model: Model) -> list[Block]:
    if model.problem.program.form.C.conic:
        return [say("{} is a cone, so {} has no effect, and {}.", _K, LAM, nt.equal(_LAMBDA_MAX, 0))]
    computed = say("No closed form is known here, and {} computes it.", nt.label("problem.lambda_max()"))
    if model.problem.constraints is not None:  # they may rule out every fit whose penalty is 0
        return [say("{} is the least {} past which the solution stops changing.", _LAMBDA_MAX, LAM), computed]
    is_norm, r0 = model.penalty.is_norm, Symbol("r0", "{r_0}")
    penalty = _SUPPORT(model.penalized) if model.penalty.domain else model.penalty.value
    null = nt.equal(model.penalized if is_norm else penalty, 0)
    opening = say("{} is the least {} at which a solution has {}.", _LAMBDA_MAX, LAM, null)
    known = model.null_residual
    if (formula := model.lambda_max(known or r0)) is None:
        return [opening, computed]
    residual = say(
        "The best such fit has the residual {}. It is the solution once that is feasible for the dual:", known or r0
    )
    found: list[Block] = [opening, residual, display(nt.equal(_LAMBDA_MAX, formula))]
    if formula.uses(PARTIAL_SUMS):
        found.append(say("{} holds the partial sums of {}, without the total.", PARTIAL_SUMS(v := nt.shown("v")), v))
    return found


STEPS = {
    "The primal": primal,
    "The set K": the_set,
    "The Lagrangian": lagrangian,
    "The minimizations": minimizations,
    "The dual": dual,
    "Recovering the coefficients": recovery,
    "The KKT conditions": conditions,
    "Where the path begins": lambda_max,
}


def summary(model: Model) -> list[Block]:
    """The results alone."""
    return [
        say("The primal:"),
        *primal(model),
        say("The dual:"),
        _stated("maximize", model.dual),
        say("The KKT conditions. {} derives all three.", nt.label("explain()")),
        *conditions(model)[:2],
    ]
