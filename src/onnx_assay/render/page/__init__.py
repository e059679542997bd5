"""A report as one self-contained HTML page, made from the report's own data alone.

`document` is the frame and the summary, `findings` one result, `graphs` and `charts` its figures,
and `markup` the only place where text becomes HTML.
"""

from onnx_assay.render.page.document import html_text

__all__ = ["html_text"]
