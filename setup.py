"""Compile the BPF objects and the lab's traffic tool while the package is built."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError

WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def compile_with(compiler: str, arguments: list[str], output: Path) -> None:
    if shutil.which(compiler) is None:
        raise CompileError(f"{compiler} is needed to build Railguard; `make setup` installs it")
    output.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([compiler, "-O2", *WARNINGS, *arguments, "-o", str(output)], check=True)


class BuildWithNativeCode(build_py):
    def run(self) -> None:
        super().run()
        root = Path() if self.editable_mode else Path(self.build_lib, "railguard")
        for source in sorted(Path("bpf/c").glob("*.bpf.c")):
            flags = [
                *("-target", "bpf", "-mcpu=v3", "-g", "-fdebug-compilation-dir=."),
                f"-I/usr/include/{platform.machine()}-linux-gnu",
            ]
            output = root / "bpf/objects" / source.with_suffix(".o").name
            compile_with(os.environ.get("CLANG", "clang"), [*flags, "-c", str(source)], output)
        sources = [str(path) for path in sorted(Path("switchsim/c").glob("*.c"))]
        output = root / "switchsim/bin/roce-traffic"
        compile_with(os.environ.get("CC", "cc"), [*sources, "-lz"], output)


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class AnyPythonWheel(bdist_wheel):
    """The wheel holds machine code, but none that links against Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    cmdclass={"build_py": BuildWithNativeCode, "bdist_wheel": AnyPythonWheel},
    distclass=NativeDistribution,
)
