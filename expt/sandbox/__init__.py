"""Keeping a rehearsal's writes from the user's files. `native/` is the library that does it."""
