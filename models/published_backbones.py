"""Networks from timm and from transformers, each as a module from normalised images to a grid or to tokens.

Both libraries take seconds to import, so each is imported only for a backbone of its own.
"""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

OPTIONAL = re.compile("pooler|mask_token|num_batches_tracked")  # weights that no grid depends on


class TimmNetwork(nn.Module):
    def __init__(self, config: Mapping[str, Any], size: int, folder: Path | None) -> None:
        """Loads the weights in `folder`, or else makes random ones. `config` is the content of its config.json."""
        import timm

        super().__init__()
        name = f"local-dir:{folder}" if folder else config["architecture"]
        sized = {"img_size": size} if config.get("pretrained_cfg", {}).get("fixed_input_size") else {}
        model: Any = timm.create_model(name, pretrained=bool(folder), **config.get("model_args", {}) | sized)
        model.reset_classifier(0)
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_features(images)

    def stages(self) -> list[nn.Module]:
        """Only an EfficientNet's are known. Any other network is one stage."""
        model = self.model
        if type(model).__name__ != "EfficientNet":
            return [self]
        return [model.conv_stem, model.bn1, *model.blocks, model.conv_head, model.bn2]


class TransformersNetwork(nn.Module):
    def __init__(self, config: Mapping[str, Any], size: int, folder: Path | None) -> None:
        """Keeps only the vision encoder of a vision-language model. No code from `folder` is run."""
        import transformers

        super().__init__()
        if folder:
            transformers.logging.disable_progress_bar()
            transformers.logging.set_verbosity_error()  # it lists a classifier's unused weights at every load
            model, loading = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, dtype="float32", output_loading_info=True
            )
            if missing := sorted(name for name in loading["missing_keys"] if not OPTIONAL.search(name)):
                raise LookupError(f"its file lacks the weights {missing[0]} and {len(missing) - 1} more")
        else:
            model = transformers.AutoModel.from_config(
                transformers.AutoConfig.for_model(**config), trust_remote_code=False, dtype="float32"
            )
        self.model = getattr(model, "vision_model", model)
        resizes = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}
        self.hides_patches = self.model.config.model_type == "vit_mae"
        if self.hides_patches:
            self.model.config.mask_ratio = 0.0

    def forward(self, images: Tensor) -> Tensor:
        options: dict[str, Any] = dict(self.options)
        if self.hides_patches:  # an MAE sorts its patches by this noise, even when it hides none
            patches = (images.shape[-1] // self.model.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=images.device).float().expand(len(images), -1)
        return self.model(pixel_values=images, **options).last_hidden_state

    def stages(self) -> list[nn.Module]:
        return [self]
