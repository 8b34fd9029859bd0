"""The catalogue: one short file for each method, and each a template to copy."""

from bcopt.formulations.ban import ban
from bcopt.formulations.bcom import bcom
from bcopt.formulations.chow_liu import chow_liu
from bcopt.formulations.discriminative import discriminative
from bcopt.formulations.exact_dag import exact_dag
from bcopt.formulations.forest import forest
from bcopt.formulations.itcan import itcan
from bcopt.formulations.k_best import k_best
from bcopt.formulations.kdb import kdb
from bcopt.formulations.max_margin import max_margin
from bcopt.formulations.naive_bayes import naive_bayes
from bcopt.formulations.tan import tan

__all__ = [
    "ban",
    "bcom",
    "chow_liu",
    "discriminative",
    "exact_dag",
    "forest",
    "itcan",
    "k_best",
    "kdb",
    "max_margin",
    "naive_bayes",
    "tan",
]
