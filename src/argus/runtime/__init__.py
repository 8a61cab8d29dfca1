"""Executing a plan: processes, time limits, commits."""
