"""The code writer: a model writes for this environment, and its code is checked before anyone sees it."""
