"""labelchain warmup"""

from labelchain._cli.console import progress_bar, remark


def warmup() -> None:
    """Compile every kernel now, as when building a container image."""
    with progress_bar("Compiling") as progress:
        from labelchain._workflows.warmup import warm_up

        folder = warm_up(progress)
    remark(f"The kernels are compiled and cached in {folder}.")
