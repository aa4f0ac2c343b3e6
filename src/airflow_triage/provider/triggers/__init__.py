"""Triggers for the operators that can defer."""
