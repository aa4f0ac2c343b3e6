"""Diagnosis and the code writer: model runs on a budget, whose results are checked."""
