"""Installs a release's tarball, which lies in the folder from which Spack is run or in a mirror."""

from pathlib import Path

from spack.package import conflicts, install_tree, license, version
from spack_repo.builtin.build_systems.generic import Package


class Rankscope(Package):
    """A debugger for HPC programs: the first failing run names the rank, the line and the cause."""

    url = f"file://{Path.cwd()}/rankscope-@VERSION@-@ARCH@-linux.tar.gz"
    manual_download = True

    license("MIT OR Apache-2.0")

    version("@VERSION@", sha256="@SHA256@")

    for platform in ("darwin", "windows", "freebsd"):
        conflicts(f"platform={platform}", msg="rankscope needs Linux")
    for family in sorted({"x86_64", "aarch64", "ppc64le", "riscv64"} - {"@ARCH@"}):
        conflicts(f"target={family}:", msg="this tarball is for @ARCH@")

    def install(self, _spec: object, prefix: str) -> None:
        install_tree(".", prefix)
