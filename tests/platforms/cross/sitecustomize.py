"""Fills the kernel cache for an Arm guest, which would take an hour to compile under emulation.

Run on the guest, this prints what its cache keys are made of. With that in NNLITE_GUEST and this
folder on the path, the host builds each kernel that it uses for the guest as well.
"""

import json
import os
import re
from unittest import mock

import llvmlite
import llvmlite.binding as llvm


def describe_guest():
    from nnlite_kernels.cpu.runtime import cache

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features, cache._compiler_version()


def build_for_guest(triple, cpu, features, version):
    os.environ["NNLITE_LANES"] = "4"
    with mock.patch("platform.machine", return_value="aarch64"):
        from nnlite_kernels.cpu.runtime import cache, launcher, threads
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)
    link, parse = launcher._link, llvm.parse_assembly

    def retargeted(text):
        text = re.sub(r'target triple = ".*"', f'target triple = "{triple}"', text)
        layout = f'target datalayout = "{machine.target_data}"'
        return parse(re.sub(r'target datalayout = ".*"', layout, text))

    def link_and_build(function, *, from_python):
        def build():
            from nnlite_kernels.cpu.runtime.compiler import entry, frontend, machine_code

            frontend.translate(function, entry.parameter_types(function))  # As the host.
            with mock.patch.object(llvm, "parse_assembly", retargeted):
                return machine_code(function, machine, from_python=from_python)

        address = link(function, from_python=from_python)
        # The pool has instructions of its own, so the guest compiles that. It tests the compiler.
        if function.__module__ != threads.__name__:
            with mock.patch.object(cache, "_compiler_version", return_value=version):
                cache.fetch(function, f"{llvmlite.__version__} {triple} {cpu} {features}", build)
        return address

    launcher._link = link_and_build


if __name__ == "__main__":
    print(json.dumps(describe_guest()))
else:
    build_for_guest(*json.loads(os.environ["NNLITE_GUEST"]))
