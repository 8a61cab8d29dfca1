"""A real IPython kernel, and cells that define a Triton kernel as people do: its imports and helper are elsewhere."""

import contextlib
import json

from jupyter_client.manager import KernelManager

IMPORTS = """
import json, torch, triton, triton.language as tl
import argus
from argus import region as marked
STORE = tl.constexpr("store")
"""
HELPER = """
@triton.jit
def normalised(x):
    with marked("sum"):
        total = tl.sum(x, axis=0)
    return x / total
"""
KERNEL = """
@triton.jit
def softmax(x_ptr, y_ptr, N, BLOCK: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, BLOCK)
    with argus.region("load"):
        x = tl.load(x_ptr + at)
    with argus.region("math"):
        y = normalised(tl.exp(x))
    with argus.region(STORE):
        tl.store(y_ptr + at, y)
"""


class Notebook:
    def __init__(self, client):
        self._client = client

    def run(self, cell):
        """What the cell displays, by media type, and what it writes, by stream."""
        shown, errors = {}, []

        def hear(message):
            content = message["content"]
            shown.update(content.get("data", {}))
            errors.extend(content.get("traceback", ()))
            if message["msg_type"] == "stream":
                shown[content["name"]] = shown.get(content["name"], "") + content["text"]

        self._client.execute_interactive(cell, timeout=180, output_hook=hear)
        assert not errors, "\n".join(errors)
        return shown

    def value(self, expression):
        return json.loads(self.run(f"print(json.dumps({expression}))")["stdout"])

    def signal(self, name):
        return self.value(f"{{m.region: m.value for m in report.measurements if m.signal == {name!r}}}")


@contextlib.contextmanager
def started():
    manager = KernelManager(kernel_name="python3")
    manager.start_kernel()
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(120)
        notebook = Notebook(client)
        for cell in (IMPORTS, HELPER, KERNEL):
            notebook.run(cell)
        yield notebook
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
