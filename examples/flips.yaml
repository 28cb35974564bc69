title: Do flips help?
extends: demo
grid:
  attack: [mi, "examples/flips.py:flips"]
