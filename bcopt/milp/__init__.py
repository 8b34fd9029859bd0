"""The MILP: from the user's constraints and objectives to a presolved `Program` of arrays.

`view.py` is what a component writes against, `model.py` compiles the components, and `finish.py`
adds the linking constraints and acyclicity. These terms are used here and in `bcopt.solver`:

component        one constraint or objective function
column           a variable, by its index; the column ZERO is fixed at 0
family           a child with one parent set, or the binary variable that selects it
open, closed     an arc or a parent set that the constraints still allow, or have fixed at 0
listed child     a node that must take one of the parent sets that have a variable
lead             the margin by which a parent set's best subset outscores it
reserve          the dominated parent sets that only column generation adds to the model
complete model   the Pyomo model of `build_model`, with no constraint left to be generated
"""
