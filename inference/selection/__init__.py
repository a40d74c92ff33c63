"""Tests and intervals that account for selection."""
