"""Builds Triton kernels for an H100, with no card: `python compile_kernels.py kernels.py LAUNCHES_AS_JSON`.

It is a program of its own because a process that interprets Triton cannot also compile it.
"""

import json
import runpy
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

kernels = runpy.run_path(sys.argv[1])
for name, types, constants, warps in json.loads(sys.argv[2]):
    source = ASTSource(kernels[name], types, constants)
    built = triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": warps})
    ptx = built.asm["ptx"]
    assert built.asm["cubin"] and ".target sm_90" in ptx
    assert "atom." not in ptx and "red.global" not in ptx, f"{name} would sum in a changing order"
    print(name)
