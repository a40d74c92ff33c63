"""Refuse a dense matrix that would exhaust memory, before it is allocated."""

# 400 MB in double precision. A factorization holds several such arrays, and must fit in 4 GB.
MOST_DENSE = 50_000_000


def check_dense(rows: int, columns: int, purpose: str, advice: str, limit: int = MOST_DENSE) -> None:
    if int(rows) * int(columns) > limit:
        raise ValueError(
            f"{purpose} needs a dense {rows:,} x {columns:,} matrix, past the limit of {limit:,} entries; {advice}"
        )
