"""`shiftedx-bench capture`: a proxy that passes everything on, and records the exchanges with a model."""
