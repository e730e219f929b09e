"""Running a user's network, which may be in the middle of its training, and leaving it as it was."""

import copy
import hashlib
import threading
from collections.abc import Callable
from contextlib import ExitStack
from itertools import chain
from typing import Any, cast

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DataParallel, DistributedDataParallel

from indexer.mining.precision import without_autocast

# With the second, a `DistributedDataParallel` inside the network would wait for the other ranks to share its buffers.
_SWITCHES = ("training", "require_forward_param_sync")


def device_of(network: object) -> torch.device | None:
    """Return where the weights of a module, or of a module's method, are. A function has no device."""
    owner = _owner(network)
    weights = chain(owner.parameters(), owner.buffers()) if owner is not None else ()
    return next((each.device for each in weights), None)


def moved(network: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """Return the network if it can run on the device, and otherwise a copy that can."""
    if isinstance(network, DataParallel | DistributedDataParallel):  # They are bound to their own devices.
        network = network.module
    if device_of(network) not in (None, torch.empty(0, device=device).device):
        network = copy.deepcopy(network)
        cast(torch.nn.Module, _owner(network)).to(device)
    return network


class Borrowed:
    """Calls a network without gradients, autocast, dropout or changes to its batch statistics."""

    def __init__(self, network: Callable[..., Any], device: torch.device) -> None:
        self._network, self._device = moved(network, device), device
        self.owner = owner = _owner(self._network)
        self._modules = dict.fromkeys(() if owner is None else owner.modules())
        self._knows_modules = owner is not None

    def __call__(self, *inputs: torch.Tensor) -> Any:
        thread = threading.get_ident()
        with torch.no_grad(), without_autocast(self._device), ExitStack() as undo:

            def evaluate(module: torch.nn.Module) -> None:
                for switch in _SWITCHES:
                    if getattr(module, switch, False):
                        setattr(module, switch, False)
                        undo.callback(setattr, module, switch, True)

            def notice(module: torch.nn.Module, _inputs: object) -> None:
                if not torch.compiler.is_compiling() and threading.get_ident() == thread:
                    for part in module.modules():
                        self._modules[part] = None
                        evaluate(part)

            for module in self._modules:
                evaluate(module)
            if not self._knows_modules:  # A function's first call shows which modules it uses.
                undo.enter_context(register_module_forward_pre_hook(notice))
                self._knows_modules = True
            return self._network(*inputs)

    def weights(self) -> bytes:
        """Return a digest of the weights of the modules that were called, or nothing if they have none."""
        own = (chain(module.parameters(recurse=False), module.buffers(recurse=False)) for module in self._modules)
        tensors, digest = list(chain.from_iterable(own)), hashlib.sha256()
        for tensor in tensors:
            if not torch.nn.parameter.is_lazy(tensor):
                digest.update(tensor.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return digest.digest() if tensors else b""


def _owner(network: object) -> torch.nn.Module | None:
    owner = getattr(network, "__self__", network)
    return owner if isinstance(owner, torch.nn.Module) else None
