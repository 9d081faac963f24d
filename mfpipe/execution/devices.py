"""PyTorch's devices, and what it adds to a process. It is optional and slow to import, so it is imported on demand."""

from typing import TYPE_CHECKING

from mfpipe.errors import InputError
from mfpipe.execution.cost import MIB

if TYPE_CHECKING:
    import torch

NOT_GPUS = ("auto", "cpu")


def names_gpu(device: str) -> bool:
    """Whether this `--device` asks for a GPU by name. Only then does the search use one."""
    return device not in NOT_GPUS


def find_device(wanted: str) -> torch.device:
    """The device that `--device` names, or an error that says what to install. `auto` is a GPU if there is one."""
    require_pytorch(wanted)
    import torch

    found = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if wanted == "auto":
        return found
    device = torch.device(wanted)
    if device.type != "cpu" and (device.type != found.type or (device.index or 0) >= torch.accelerator.device_count()):
        raise InputError(
            f"PyTorch finds no --device {wanted} here. Install its build for that GPU, or pass --device cpu."
        )
    return device


def has_device(wanted: str) -> bool:
    """For asking a worker."""
    return bool(find_device(wanted))


def require_pytorch(device: str) -> None:
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise InputError(f'--device {device} needs torch. Install it with: pip install "mfpipe[neural]"') from None


def pytorch_bytes() -> int:
    """What PyTorch adds to a process. Its CUDA build is larger, and loads more still to use a GPU."""
    import torch

    if not torch.version.cuda:
        return 330 * MIB
    return (1500 if torch.cuda.device_count() else 720) * MIB
