"""Users' own functions and models.

`modules` finds and imports a function, `opened` records the files and registered models that it reads, and `registry`
says which versions an address in MLflow's registry names.
"""
