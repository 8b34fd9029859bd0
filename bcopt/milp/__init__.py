"""The Pyomo model, and the view that constraints and objectives write against."""
