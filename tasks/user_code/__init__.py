"""Users' own functions: `modules` finds and imports one, and `opened` records the files that it reads."""
