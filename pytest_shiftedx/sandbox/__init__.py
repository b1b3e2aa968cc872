"""Runs model-written code under the isolation of the operating system."""

from pytest_shiftedx.sandbox.process import Call, Output, Quota, Result
from pytest_shiftedx.sandbox.sandbox import Sandbox

__all__ = ["Call", "Output", "Quota", "Result", "Sandbox"]
