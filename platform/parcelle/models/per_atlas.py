"""Layers that each atlas has for itself."""

from collections.abc import Mapping
from urllib.parse import quote

from torch import nn


class PerAtlas(nn.Module):
    """Modules by atlas name. They get no weight decay, which would shrink them during other atlases' steps."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self._keys = {atlas: _key(atlas) for atlas in modules}
        for atlas, module in modules.items():
            self.add_module(self._keys[atlas], module)

    def __getitem__(self, atlas: str) -> nn.Module:
        return getattr(self, self._keys[atlas])


def _key(atlas: str) -> str:
    """Atlas names are the user's, and a module's name can neither hold a dot nor be, say, `train`."""
    return "atlas_" + quote(atlas, safe="").replace(".", "%2E")
