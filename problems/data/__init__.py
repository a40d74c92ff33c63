"""The user's data: tables, summaries, and X as an operator."""
