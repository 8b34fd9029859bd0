"""Bayesian network classifiers learned by mixed-integer programming."""
