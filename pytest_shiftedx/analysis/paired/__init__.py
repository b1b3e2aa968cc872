"""The figures and checks of a candidate against its baseline, case by case."""
