"""Solving a compiled model: branch, price and cut, with a dynamic program for dense models.

`solve.py` is the entry point, and `engine.py` has the main loop. The algorithms are in these files:

    branch and bound, cutting-plane loop        closers.py
    LP relaxation, reduced-cost fixing          relaxation.py
    column generation, Lagrangian bound         column_generation.py
    cycle, subset and cluster inequalities      separators.py, family_cuts.py
    inequalities for ancestral constraints      path_cuts.py, without_paths.py
    beam search, pattern databases              dynamic_program.py, order_search.py
    rounding heuristics                         heuristics.py
    simulated annealing                         annealing.py, evaluation.py
    local search over orders                    insertion_search.py, insertion_moves.py, pool.py
    lexicographic objectives                    second_objective.py
    k best and near-optimal structures          listing.py
    scaling, big-M tightening, safe bounds      numerics.py
    feasibility check, iterative refinement     recheck.py

Every objective is maximised, so a *bound* is a dual bound from above. An *answer* is a solution
that the LP or MIP solver returns, which may be fractional or cyclic. A *structure* is an integer,
acyclic one. The *solver's units* are those of the scaled objective (`numerics.ScaledObjective`).
`bcopt.milp` defines the words for the model.
"""
