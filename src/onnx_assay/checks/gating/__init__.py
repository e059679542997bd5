"""Holding a team's checks against what was accepted before.

`config` reads assay.toml, `cache` keeps results by content, and `baseline` stores findings and says
how a result stands against them. `hidden` looks behind a defect. `gate` and `upgrade` are in
`running`.
"""

from onnx_assay.checks.gating.running import gate, upgrade

__all__ = ["gate", "upgrade"]
