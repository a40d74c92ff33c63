"""A palette that colour-blind readers can tell apart, paired with dashes that survive greyscale."""

from typing import Any

# Okabe and Ito's colours, without the yellow, which is faint on white.
BLUE, ORANGE, GREEN, PINK, SKY, AMBER = COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00")
_DASHES = ("-", "--", "-.", ":")


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def literal(text: Any) -> str:
    """A user's text, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def legend_above(ax: Any, columns: int) -> None:
    """A legend in room made for it above the data."""
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.14 * (high - low))
    ax.legend(fontsize="small", loc="upper center", ncols=columns)


def axes(ax: Any, dim: int = 2) -> Any:
    if ax is None:
        import matplotlib.pyplot as plt

        return plt.figure(layout="constrained").add_subplot(projection="3d" if dim == 3 else None)
    if (ax.name == "3d") != (dim == 3):
        raise ValueError(
            f"this picture has {dim} dimensions, so ax must {'' if dim == 3 else 'not '}have projection='3d'"
        )
    return ax
